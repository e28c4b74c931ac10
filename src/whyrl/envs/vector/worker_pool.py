"""`WorkerPool`: groups of environments in worker processes, with the methods of one `EnvGroup`."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import psutil

from whyrl.config import user_code
from whyrl.config.env_settings import DEFAULT_TIMEOUT
from whyrl.core.errors import InputError, RunError
from whyrl.core.records import Step, View
from whyrl.envs.factory import EnvFactory
from whyrl.system.interrupts import stop_signals
from whyrl.system.processes import parent_is_alive, start_worker

_START_SECONDS = 60.0  # Imports and constructors may take far longer than a step.
_CLOSE_SECONDS = 1.0
_PARENT_POLL_SECONDS = 0.25
_TIMEOUTS_PER_FUNCTION_CALL = 10  # A function makes many calls, and the worker times each itself.


@dataclass(frozen=True)
class _Worker:
    """The parent's handle of one worker process."""

    number: int
    env_indices: range
    process: Any
    pipe: Any

    def __str__(self) -> str:
        first, last = self.env_indices[0], self.env_indices[-1]
        envs = f"environment {first}" if first == last else f"environments {first} to {last}"
        return f"Worker {self.number} ({envs})"


class WorkerPool:
    """Worker processes that share `num_envs` environments between them.

    Each worker holds the object that `make(env_factory, env_indices)` returns, usually an `EnvGroup`.
    A worker that raises, exits or exceeds the time-out is named in the error raised here.
    """

    def __init__(
        self, env_factory: EnvFactory, make: Callable[[EnvFactory, range], Any], num_envs: int, workers: int
    ) -> None:
        if env_factory.single_instance:
            env_factory.close()  # It may hold a port or a licence that a worker needs.
        try:
            payload = cloudpickle.dumps((make, replace(env_factory, single_instance=None, timeout=None)))
        except Exception as error:
            raise InputError(
                f"{env_factory.name} cannot be sent to a worker process ({error}). "
                "Define it in a file of its own, or train with --set workers=0."
            ) from error
        self._timeout = env_factory.timeout or DEFAULT_TIMEOUT
        self._workers: list[_Worker] = []
        try:
            for number, share in enumerate(np.array_split(np.arange(num_envs), min(workers, num_envs))):
                parent_end, worker_end = multiprocessing.Pipe()
                env_indices = range(share[0], share[-1] + 1)
                process = start_worker(_serve, worker_end, env_indices)
                worker_end.close()
                self._workers.append(_Worker(number, env_indices, process, parent_end))
            for worker in self._workers:
                self._send(worker, payload)
            for worker in self._workers:
                self._receive(worker, _START_SECONDS + self._timeout * len(worker.env_indices))
        except BaseException:
            self.close()
            raise

    def call_first(self, method: str, *, timeout: float) -> Any:
        """Call a method of the first worker's object, and return its result."""
        self._send(self._workers[0], (method,))
        return self._receive(self._workers[0], timeout)

    def state_digests(self) -> list[np.ndarray]:
        """Return a digest of each environment's attributes, as one column [num_envs]."""
        return self._call_all("state_digests")

    def reset(self, seeds: Sequence[int]) -> View:
        """Reset each environment with its seed, and return the first observations and masks."""
        return View(*self._call_all("reset", seeds))

    def step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Step:
        """Step all environments in parallel. One whose episode ends is reset with its next seed."""
        return Step(*self._call_all("step", action, next_seeds))

    def begin_step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Callable[[], Step]:
        """Start a step, and return a function that waits for its result. Call that before anything else."""
        self._send_to_all("step", action, next_seeds)
        return cache(lambda: Step(*self._receive_from_all()))

    def replay(self, index: int, seed: int, actions: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Replay one environment's episode in its worker, as `EnvGroup.replay` does."""
        worker = next(worker for worker in self._workers if index in worker.env_indices)
        self._send(worker, ("replay", index - worker.env_indices.start, seed, actions))
        return self._receive(worker, self._timeout * (1 + len(actions)))

    def close(self) -> None:
        """Ask the workers to end, and kill any that do not, with their child processes."""
        for worker in self._workers:
            worker.pipe.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in self._workers:
            worker.process.join(max(0.0, deadline - time.monotonic()))
            if worker.process.is_alive():
                _kill_process_tree(worker.process.pid)
                worker.process.join()
        self._workers = []

    def _call_all(self, method: str, *per_env_arguments: Any) -> list[Any]:
        """Call a method in every worker with its share of each argument, and concatenate the results."""
        self._send_to_all(method, *per_env_arguments)
        return self._receive_from_all()

    def _send_to_all(self, method: str, *per_env_arguments: Any) -> None:
        for worker in self._workers:
            share = slice(worker.env_indices.start, worker.env_indices.stop)
            self._send(worker, (method, *(values[share] for values in per_env_arguments)))

    def _receive_from_all(self) -> list[Any]:
        replies = [self._receive(worker, self._timeout) for worker in self._workers]
        columns = zip(*replies, strict=True)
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
            reply = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(_CLOSE_SECONDS)
            raise RunError(f"{worker} exited with code {worker.process.exitcode}.") from None
        if isinstance(reply, InputError | RunError):
            raise type(reply)(f"{worker}: {reply}")
        return reply


def call_in_worker(env_factory: EnvFactory, function: Callable[[EnvFactory], Any]) -> Any:
    """Return `function(env_factory)`, computed in a new process."""
    call_timeout = env_factory.timeout

    def make(received: EnvFactory, _: range) -> SimpleNamespace:
        run = partial(function, replace(received, timeout=call_timeout))
        return SimpleNamespace(run=run, close=lambda: None)

    timeout = _TIMEOUTS_PER_FUNCTION_CALL * (call_timeout or DEFAULT_TIMEOUT) + _START_SECONDS
    with contextlib.closing(WorkerPool(env_factory, make, num_envs=1, workers=1)) as pool:
        return pool.call_first("run", timeout=timeout)


def _unpack(payload: bytes, env_indices: range) -> Any:
    make, env_factory = cloudpickle.loads(payload)
    user_code.allow(env_factory.source)  # The parent has already checked that it is trusted.
    return make(env_factory, env_indices)


@user_code.temporary_import_paths()
def _serve(pipe: Any, env_indices: range) -> None:
    """Make this worker's object, and run the methods that the parent asks for until the pipe closes."""
    # Ctrl-C and a scheduler's SIGTERM reach the whole process group. The parent saves, then closes the pipe.
    # A handler, unlike SIG_IGN, is not inherited by programs that the environment starts.
    for number in stop_signals():
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, OSError):
        payload = pipe.recv()
        group = _result_or_error(_unpack, payload, env_indices)
        if isinstance(group, Exception):
            pipe.send(group)
            return
        cleanup.callback(group.close)
        pipe.send(None)
        while True:
            method, *arguments = pipe.recv()
            pipe.send(_result_or_error(getattr(group, method), *arguments))


def _result_or_error(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (InputError, RunError) as error:
        return error
    except Exception:
        return RunError(traceback.format_exc().rstrip())


def _end_with_parent() -> None:
    """Kill this worker once its parent has died. Stuck in an environment, it would miss the closed pipe."""
    while parent_is_alive():
        time.sleep(_PARENT_POLL_SECONDS)
    time.sleep(_CLOSE_SECONDS)
    _kill_process_tree(os.getpid())


def _kill_process_tree(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.Error):
                member.kill()
