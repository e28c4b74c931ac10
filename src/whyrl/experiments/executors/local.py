"""The executor whose workers are processes on this machine."""

import multiprocessing.connection
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from whyrl.system.cpu import CORES_VARIABLE, usable_threads
from whyrl.system.interrupts import stop_signals
from whyrl.system.processes import make_worker_pool, parent_is_alive

_SIGNAL_INTERVAL_SECONDS = 0.25
_SAVE_TIMEOUT_SECONDS = 120.0

# The state of this process, if it is a worker.
_is_busy = False
_worker_index = 0


def worker_index() -> int:
    """Return the index of the local worker that calls this, or 0 in any other process."""
    return _worker_index


class LocalExecutor:
    """A `JobExecutor` of local processes. Each has its own pool, so that its death breaks no other."""

    def __init__(self, num_workers: int, *, cores_per_worker: int) -> None:
        self.num_workers = num_workers
        self._worker_env = {
            CORES_VARIABLE: str(cores_per_worker),
            "OMP_NUM_THREADS": str(min(cores_per_worker, usable_threads())),
        }
        self._pools: dict[int, ProcessPoolExecutor] = {}
        # Workers stop when this pipe closes, which it also does if this process is killed.
        self._stop_reader, self._stop_writer = multiprocessing.Pipe(duplex=False)

    def submit(self, worker: int, function: Callable[[Any], Any], task: Any) -> Future:
        """Start `function(task)` on a worker, which is started first if it is new or has died."""
        if worker not in self._pools:
            self._pools[worker] = make_worker_pool(
                _initialize_worker, (worker, self._stop_reader), env=self._worker_env
            )
        try:
            return self._pools[worker].submit(_run_task, function, task)
        except BrokenProcessPool:
            self._pools.pop(worker).shutdown()
            return self.submit(worker, function, task)

    def is_worker_failure(self, error: BaseException) -> bool:
        """Return whether the error means that a worker process died."""
        return isinstance(error, BrokenProcessPool)

    def stop(self) -> None:
        """Interrupt all running tasks. A training run saves a checkpoint first."""
        self._stop_writer.close()

    def close(self) -> None:
        """Stop the workers, and wait for them to exit."""
        self.stop()
        for pool in self._pools.values():
            pool.shutdown()


def _initialize_worker(index: int, stop_reader: Any) -> None:
    global _worker_index
    _worker_index = index
    for signal_number in stop_signals():
        signal.signal(signal_number, _interrupt_task)
    threading.Thread(target=_stop_when_pipe_closes, args=(stop_reader,), daemon=True).start()


def _run_task(function: Callable[[Any], Any], task: Any) -> Any:
    global _is_busy
    try:
        _is_busy = True
        return function(task)
    except KeyboardInterrupt:  # Training raises a subclass that holds the run, which need not be sent back.
        raise KeyboardInterrupt from None
    finally:
        _is_busy = False


def _interrupt_task(*_: object) -> None:
    """Handle a stop signal outside training, which installs its own handler in order to save first."""
    if _is_busy:
        raise KeyboardInterrupt


def _stop_when_pipe_closes(stop_reader: Any) -> None:
    """Keep interrupting this worker's task, and exit once the worker is idle and its parent is gone."""
    multiprocessing.connection.wait([stop_reader])
    deadline = time.monotonic() + _SAVE_TIMEOUT_SECONDS
    while time.monotonic() < deadline and (_is_busy or parent_is_alive()):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_SIGNAL_INTERVAL_SECONDS)
    os._exit(1)
