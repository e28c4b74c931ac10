"""Work spread over lasting workers, which may die. The ones here are processes on this machine."""

import multiprocessing.connection
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple, Protocol

from whyrl.system.cpu import CORES_VARIABLE, usable_threads
from whyrl.system.processes import spawned, spawning
from whyrl.system.signals import stop_signals

_TRIES = 4
_TICK_SECONDS, _SECONDS_TO_SAVE = 0.25, 120.0
_is_busy = False
_slot = 0


class Resources(NamedTuple):
    """What one item of work asks of a cluster."""

    cores: int = 1
    gpu: bool = False


class JobExecutor(Protocol):
    @property
    def size(self) -> int: ...

    def submit(self, slot: int, work: Callable[[Any], Any], item: Any) -> Future:
        """A slot holds one item at a time."""

    def is_worker_failure(self, error: BaseException) -> bool:
        """Whether it is the worker that failed, and not the work."""

    def stop(self) -> None:
        """Interrupts all work."""

    def close(self) -> None: ...


class WorkerLost(Exception):
    """The result of an item whose worker died at every try."""


def map_unordered(
    crew: JobExecutor,
    work: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    stop: Callable[[], bool] = lambda: False,
    tick: Callable[[list[int]], None] = lambda _: None,
) -> Iterator[tuple[int, Any]]:
    """Yields each item's place and result as it comes. `tick` is told the places of those being worked on."""
    waiting, tries = deque(range(len(items))), [0] * len(items)
    working: dict[Future, tuple[int, int]] = {}
    while working or (waiting and not stop()):
        free = set(range(crew.size)) - {slot for slot, _ in working.values()}
        while free and waiting and not stop():
            slot, place = free.pop(), waiting.popleft()
            working[crew.submit(slot, work, items[place])] = slot, place
        tick([place for _, place in working.values()])
        if stop():
            crew.stop()
        for future in wait(working, _TICK_SECONDS, FIRST_COMPLETED).done:
            (_, place), error = working.pop(future), future.exception()
            if error is None:
                yield place, future.result()
            elif not (isinstance(error, KeyboardInterrupt) or crew.is_worker_failure(error)):
                raise getattr(error, "cause", error)
            elif not stop():
                tries[place] += 1
                if tries[place] < _TRIES:
                    waiting.appendleft(place)
                else:
                    yield (
                        place,
                        WorkerLost(f"Its worker died {_TRIES} times. It may be running out of memory."),
                    )


def worker_index() -> int:
    """In a worker on this machine: which one it is."""
    return _slot


class LocalExecutor:
    """Each worker is a pool of its own, so that one's death breaks no other."""

    def __init__(self, size: int, *, cores_each: int) -> None:
        self.size, self._cores_each, self._context = size, cores_each, multiprocessing.get_context("spawn")
        self._pools: dict[int, ProcessPoolExecutor] = {}
        # Workers stop when this pipe closes, which it also does if this process is killed.
        self._heard, self._held = self._context.Pipe(duplex=False)

    def submit(self, slot: int, work: Callable[[Any], Any], item: Any) -> Future:
        try:
            with spawning():  # A pool starts the resource tracker, and its first item the worker.
                if slot not in self._pools:
                    self._pools[slot] = ProcessPoolExecutor(
                        1, self._context, _join, (slot, self._cores_each, self._heard)
                    )
                return self._pools[slot].submit(_do, work, item)
        except BrokenProcessPool:
            self._pools.pop(slot).shutdown()
            return self.submit(slot, work, item)

    def is_worker_failure(self, error: BaseException) -> bool:
        return isinstance(error, BrokenProcessPool)

    def stop(self) -> None:
        self._held.close()

    def close(self) -> None:
        self.stop()
        for pool in self._pools.values():
            pool.shutdown()


def _join(slot: int, cores: int, heard: Any) -> None:
    global _slot
    _slot = slot
    spawned()
    os.environ[CORES_VARIABLE] = str(cores)
    os.environ["OMP_NUM_THREADS"] = str(usable_threads())
    for number in stop_signals():
        signal.signal(number, _interrupt_work)
    threading.Thread(target=_stop_when_told, args=(heard,), daemon=True).start()


def _do(work: Callable[[Any], Any], item: Any) -> Any:
    global _is_busy
    try:
        _is_busy = True
        return work(item)
    except KeyboardInterrupt:  # Training's own kind holds a run, which need not travel.
        raise KeyboardInterrupt from None
    finally:
        _is_busy = False


def _interrupt_work(*_: object) -> None:
    """Training has a handler of its own, which saves first."""
    if _is_busy:
        raise KeyboardInterrupt


def _stop_when_told(heard: Any) -> None:
    multiprocessing.connection.wait([heard])
    parent, deadline = multiprocessing.parent_process(), time.monotonic() + _SECONDS_TO_SAVE
    while time.monotonic() < deadline and (_is_busy or (parent and parent.is_alive())):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_TICK_SECONDS)
    os._exit(1)
