"""Keeping PyTorch's threads from spinning while other processes need their cores (on Linux).

Between operations, GNU OpenMP's threads spin for milliseconds, which is fastest on free cores. Two threads
that are pushed onto one core each spin away a time slice, waiting for the other. So a monitor watches for
contention, and then changes how the threads wait and where they run. It never changes their number, so the
arithmetic is the same under any load.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

_POLL_SECONDS = 0.1
_MAX_WAITING_SHARE = 0.15  # the share of its time that the computing thread may wait for a core
_MAX_MISSING_CORES = 0.3
_CALM_POLLS = 3  # in a row, before the threads spin again
_ParallelRegion = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Usage(NamedTuple):
    """Running totals, in seconds."""

    elapsed: float
    waiting: float  # how long the computing thread was runnable but had no core
    available: float  # how long the cores were idle or working for this process


class _Monitor:
    """Watches for CPU contention on behalf of the thread that creates it, which uses `threads` threads."""

    def __init__(self, threads: int) -> None:
        self.openmp = ctypes.CDLL(torch._C.__file__)  # This finds the OpenMP runtime that PyTorch links to.
        self.threads, self.cores = threads, os.sched_getaffinity(0)
        self.is_contended, self.done = False, threading.Event()
        self._schedstat = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")

    def is_supported(self) -> bool:
        """Return whether PyTorch uses GNU OpenMP and the kernel reports how long a thread waits."""
        return hasattr(self.openmp, "GOMP_parallel") and self._schedstat.exists()

    def run(self) -> None:
        """Poll until `done` is set, and throttle the threads for as long as contention lasts."""
        polls = self._polls()
        for is_short_of_cores, is_waiting in polls:
            # A shortage alone may come from this run's env workers, which run only while it sleeps.
            if is_short_of_cores and is_waiting:
                with self._throttled():
                    calm_polls = 0
                    for is_still_short, _ in polls:
                        calm_polls = 0 if is_still_short else calm_polls + 1
                        if calm_polls == _CALM_POLLS:
                            break

    def _polls(self) -> Iterator[tuple[bool, bool]]:
        """Yield, for each interval, whether too few cores were available, and whether the thread waited."""
        latest = self._usage()
        while not self.done.wait(_POLL_SECONDS):
            previous, latest = latest, self._usage()
            elapsed, waiting, available = (new - old for new, old in zip(latest, previous, strict=True))
            yield (
                available / elapsed < self.threads - _MAX_MISSING_CORES,
                waiting / elapsed > _MAX_WAITING_SHARE,
            )

    def _usage(self) -> _Usage:
        core_times = enumerate(psutil.cpu_times(percpu=True))
        idle = sum(times.idle + times.iowait for core, times in core_times if core in self.cores)
        waiting = int(self._schedstat.read_text().split()[1]) / 1e9
        return _Usage(time.monotonic(), waiting, idle + time.process_time())

    @contextlib.contextmanager
    def _throttled(self) -> Iterator[None]:
        """Make waiting threads sleep almost at once.

        OMP_WAIT_POLICY is read only as PyTorch loads. But the runtime also stops spinning for as long as it
        has more threads than cores (see GOMP_SPINCOUNT in its manual), and a team lasts as long as the thread
        that started it. So a spare thread starts a large team with nothing to do.
        """
        size = self.openmp.omp_get_num_procs() + 1
        with ThreadPoolExecutor(1) as spare:
            spare.submit(self.openmp.GOMP_parallel, self.openmp.omp_get_thread_num, None, size, 0).result()
            self.is_contended = True
            yield
            self.is_contended = False


_current: ContextVar[_Monitor | None] = ContextVar("monitor", default=None)


@contextlib.contextmanager
def monitoring_contention(threads: int) -> Iterator[None]:
    """Throttle this thread's OpenMP threads whenever other processes leave them too few cores."""
    monitor = _Monitor(threads) if threads > 1 and sys.platform == "linux" else None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_current.reset, _current.set(monitor))
        if monitor and monitor.is_supported():
            thread = threading.Thread(target=monitor.run, name="whyrl-contention", daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(monitor.done.set)
        yield


@contextlib.contextmanager
def threads_on_separate_cores() -> Iterator[None]:
    """Under contention, give each OpenMP thread cores of its own.

    The backward pass of oneDNN's convolutions has barriers that spin whatever OpenMP is told.
    """
    monitor = _current.get()
    if not monitor or not monitor.is_contended or monitor.threads > len(monitor.cores):
        yield
        return
    openmp, team = monitor.openmp, dict[int, int]()  # OpenMP's thread number -> the system's thread id
    record_thread = _ParallelRegion(
        lambda _: team.update({openmp.omp_get_thread_num(): threading.get_native_id()})
    )
    openmp.GOMP_parallel(record_thread, None, monitor.threads, 0)
    own_core, allowed = ctypes.CDLL(None).sched_getcpu(), os.sched_getaffinity(0)
    other_cores, workers = sorted(allowed - {own_core}), [team[number] for number in range(1, len(team))]
    affinities = {worker: other_cores[number :: len(workers)] for number, worker in enumerate(workers)}
    if len(workers) == 1:  # A larger team replaces workers as it goes, and each would inherit this one core.
        affinities[team[0]] = [own_core]
    try:
        for thread, cores in affinities.items():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cores)
        yield
    finally:
        for thread in affinities:
            with contextlib.suppress(OSError):  # The thread may have ended.
                os.sched_setaffinity(thread, allowed)
