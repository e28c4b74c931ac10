"""Groups of copies on worker processes, behind the same calls as one group."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import psutil

from whyrl.config import user_code
from whyrl.config.settings import DEFAULT_TIMEOUT
from whyrl.core.errors import InputError, RunError
from whyrl.core.records import Step, View
from whyrl.envs.factory import EnvFactory
from whyrl.envs.vector.env_group import EnvGroup
from whyrl.system.processes import spawned, spawning
from whyrl.system.signals import stop_signals

_START_SECONDS = 60.0  # Imports and constructors may take far longer than a step.
_CLOSE_SECONDS = 1.0
_CALL_TIMEOUTS = 10  # A function makes many calls, and the worker times each of them itself.


@dataclass(frozen=True)
class _Worker:
    number: int
    num_envs: range
    process: Any
    pipe: Any

    def __str__(self) -> str:
        first, last = self.num_envs[0], self.num_envs[-1]
        return f"Worker {self.number} ({f'copy {first}' if first == last else f'copies {first} to {last}'})"


class WorkerPool:
    """Each worker holds what `make(recipe, argument, copies)` returns, which by default is a Group."""

    def __init__(
        self,
        env_factory: EnvFactory,
        argument: Any,
        num_envs: int,
        workers: int,
        make: Callable[..., Any] = EnvGroup,
    ) -> None:
        if env_factory.single_instance:
            env_factory.close()  # It may hold a port or a licence that a worker needs.
        try:
            payload = cloudpickle.dumps(
                (make, replace(env_factory, single_instance=None, timeout=None), argument)
            )
        except Exception as error:
            raise InputError(
                f"{env_factory.name} cannot be sent to a worker process ({error}). "
                "Define it in a file of its own, or train with --set workers=0."
            ) from error
        self._timeout = env_factory.timeout or DEFAULT_TIMEOUT
        self._workers: list[_Worker] = []
        context = multiprocessing.get_context("spawn")
        try:
            for number, share in enumerate(np.array_split(np.arange(num_envs), min(workers, num_envs))):
                ours, theirs = context.Pipe()
                own_copies = range(share[0], share[-1] + 1)
                process = context.Process(target=_serve, args=(theirs, own_copies))
                with spawning():
                    process.start()
                theirs.close()
                self._workers.append(_Worker(number, own_copies, process, ours))
            for worker in self._workers:
                self._send(worker, payload)
            for worker in self._workers:
                self._receive(worker, _START_SECONDS + self._timeout * len(worker.num_envs))
        except BaseException:
            self.close()
            raise

    def call_first(self, method: str, *, timeout: float) -> Any:
        """Return what a method of the first worker's object gives."""
        self._send(self._workers[0], (method,))
        return self._receive(self._workers[0], timeout)

    def state_digests(self) -> list[np.ndarray]:
        return self._call_all("state_digests")

    def reset(self, seeds: Sequence[int]) -> View:
        return View(*self._call_all("reset", seeds))

    def step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Step:
        return Step(*self._call_all("step", action, next_seeds))

    def replay(self, index: int, seed: int, actions: np.ndarray) -> tuple[np.ndarray, float] | None:
        worker = next(worker for worker in self._workers if index in worker.num_envs)
        self._send(worker, ("replay", index - worker.num_envs.start, seed, actions))
        return self._receive(worker, self._timeout * (1 + len(actions)))

    def close(self) -> None:
        for worker in self._workers:
            worker.pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in self._workers:
            worker.process.join(max(0.0, deadline - time.monotonic()))
            if worker.process.is_alive():
                _kill_family(worker.process.pid)
                worker.process.join()
        self._workers = []

    def _call_all(self, method: str, *per_copy: Any) -> list[Any]:
        for worker in self._workers:
            own = slice(worker.num_envs.start, worker.num_envs.stop)
            self._send(worker, (method, *(values[own] for values in per_copy)))
        answers = [self._receive(worker, self._timeout) for worker in self._workers]
        columns = zip(*answers, strict=True)
        return [None if parts[0] is None else np.concatenate(parts) for parts in columns]

    def _send(self, worker: _Worker, message: object) -> None:
        with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
            worker.pipe.send(message)

    def _receive(self, worker: _Worker, timeout: float) -> Any:
        try:
            if not worker.pipe.poll(min(timeout, 1e6)):
                raise RunError(
                    f"{worker} timed out: the environment gave no answer in {timeout:g} s. "
                    "If it is only slow, raise the setting env_timeout."
                )
            answer = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(_CLOSE_SECONDS)
            raise RunError(f"{worker} exited with code {worker.process.exitcode}.") from None
        if isinstance(answer, InputError | RunError):
            raise type(answer)(f"{worker}: {answer}")
        return answer


class _Call:
    """A function of a recipe, which a worker calls with the recipe's own time-out."""

    def __init__(
        self, env_factory: EnvFactory, call: tuple[Callable[..., Any], Any, float | None], _: range
    ) -> None:
        function, argument, timeout = call
        self.run = partial(function, replace(env_factory, timeout=timeout), argument)

    def close(self) -> None:
        pass


def call_in_worker(env_factory: EnvFactory, function: Callable[[EnvFactory, Any], Any], argument: Any) -> Any:
    """Return `function(recipe, argument)`, worked out in a new process."""
    with contextlib.closing(
        WorkerPool(env_factory, (function, argument, env_factory.timeout), 1, 1, _Call)
    ) as pool:
        return pool.call_first(
            "run", timeout=_CALL_TIMEOUTS * (env_factory.timeout or DEFAULT_TIMEOUT) + _START_SECONDS
        )


def _unpack(payload: bytes, num_envs: range) -> Any:
    make, env_factory, argument = cloudpickle.loads(payload)
    user_code.allow(env_factory.source)  # The parent has passed it through the gate.
    return make(env_factory, argument, num_envs)


def _serve(pipe: Any, num_envs: range) -> None:
    spawned()
    # Ctrl-C and a scheduler's SIGTERM reach the whole process group. The parent saves, then closes us.
    # A handler, unlike SIG_IGN, is not inherited by programs that the environment starts.
    for number in stop_signals():
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, OSError):
        payload = pipe.recv()
        group = _attempt(_unpack, payload, num_envs)
        if isinstance(group, Exception):
            pipe.send(group)
            return
        cleanup.callback(group.close)
        pipe.send(None)
        while True:
            method, *arguments = pipe.recv()
            pipe.send(_attempt(getattr(group, method), *arguments))


def _attempt(work: Any, *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except (InputError, RunError) as error:
        return error
    except Exception:
        return RunError(traceback.format_exc().rstrip())


def _end_with_parent() -> None:
    """A worker stuck inside the environment would not notice that its pipe has closed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    time.sleep(_CLOSE_SECONDS)
    _kill_family(os.getpid())


def _kill_family(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.Error):
                member.kill()
