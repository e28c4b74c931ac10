"""The `JobExecutor` protocol, and the loop that schedules tasks on one and retries them if a worker dies."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Protocol

_MAX_ATTEMPTS = 4
_POLL_SECONDS = 0.25


class Resources(NamedTuple):
    """What one task requests from a cluster."""

    cores: int = 1
    gpu: bool = False


class JobExecutor(Protocol):
    """A fixed number of long-lived workers, any of which may die."""

    @property
    def num_workers(self) -> int:
        """The number of tasks that can run at once."""

    def submit(self, worker: int, function: Callable[[Any], Any], task: Any) -> Future:
        """Start `function(task)` on an idle worker, and return its future."""

    def is_worker_failure(self, error: BaseException) -> bool:
        """Return whether a future's error means that its worker died, and not that the function raised."""

    def stop(self) -> None:
        """Interrupt all running tasks."""

    def close(self) -> None:
        """Shut the workers down."""


class WorkerLost(Exception):
    """Stands in for the result of a task whose worker died at every attempt."""


def map_unordered(
    executor: JobExecutor,
    function: Callable[[Any], Any],
    tasks: Sequence[Any],
    *,
    should_stop: Callable[[], bool] = lambda: False,
    on_poll: Callable[[list[int]], None] = lambda _: None,
) -> Iterator[tuple[int, Any]]:
    """Yield the index and the result of each task as it finishes. The result may be a `WorkerLost`.

    `on_poll` is called a few times a second with the indices of the running tasks.
    """
    queue = deque(range(len(tasks)))
    attempts = [0] * len(tasks)
    running: dict[Future, tuple[int, int]] = {}  # the worker and the task's index
    while running or (queue and not should_stop()):
        idle = set(range(executor.num_workers)) - {worker for worker, _ in running.values()}
        while idle and queue and not should_stop():
            worker, index = idle.pop(), queue.popleft()
            running[executor.submit(worker, function, tasks[index])] = worker, index
        on_poll([index for _, index in running.values()])
        if should_stop():
            executor.stop()
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            _, index = running.pop(future)
            error = future.exception()
            if error is None:
                yield index, future.result()
            elif not (isinstance(error, KeyboardInterrupt) or executor.is_worker_failure(error)):
                raise getattr(error, "cause", error)  # Ray wraps a task's exception.
            elif not should_stop():
                attempts[index] += 1
                if attempts[index] < _MAX_ATTEMPTS:
                    queue.appendleft(index)
                else:
                    message = f"Its worker died {_MAX_ATTEMPTS} times. It may be running out of memory."
                    yield index, WorkerLost(message)
