"""Worker processes that neither re-run the user's script nor import from the current folder.

`multiprocessing`'s own spawn method imports `__main__` again, which in a script without a main guard would
start a second training. loky does not. The current folder may hold a stranger's run, so it is kept
off the import path while Python starts.
"""

import multiprocessing
import multiprocessing.resource_tracker
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from whyrl.system.allocator import keep_freed_memory

_SAFE_PATH = "PYTHONSAFEPATH"


def start_worker(target: Callable[..., object], *args: Any) -> BaseProcess:
    """Start a process that calls `target(*args)`, and return it."""
    _start_resource_trackers()
    process = _make_process(target=target, args=args, env={})
    process.start()
    return process


def make_worker_pool(
    initializer: Callable[..., object], initargs: tuple, *, env: Mapping[str, str]
) -> ProcessPoolExecutor:
    """Return a pool of one worker, which starts with the additional environment variables in `env`."""
    from loky.backend.context import LokyContext

    _start_resource_trackers()
    context = LokyContext()
    context.Process = partial(_make_process, env=env)
    return ProcessPoolExecutor(1, context, initializer, initargs)


def parent_is_alive() -> bool:
    """Return whether the process that started this worker is still running."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    # An orphan gets a new parent on POSIX, and keeps the id of its dead one on Windows.
    return os.getppid() == parent.pid if os.name == "posix" else psutil.pid_exists(parent.pid or 0)


def _make_process(*, target: Callable[..., object], args: tuple, env: Mapping[str, str]) -> BaseProcess:
    from loky.backend.process import LokyProcess

    startup = {_SAFE_PATH: "1"}
    if sys.flags.utf8_mode:  # loky does not pass the interpreter's flags on.
        startup["PYTHONUTF8"] = "1"
    added = [name for name in startup if not os.environ.get(name)]
    return LokyProcess(target=_run_worker, args=(target, args, added), env={**env, **startup})


def _run_worker(target: Callable[..., object], args: tuple, startup_variables: list[str]) -> None:
    # Programs that an environment starts must not inherit these, since scripts import their neighbours.
    for name in startup_variables:
        del os.environ[name]
    multiprocessing.set_start_method("spawn", force=True)  # for an environment that starts processes itself
    keep_freed_memory()
    target(*args)


def _start_resource_trackers() -> None:
    """Start the helper processes that loky needs. They run as `python -c`, with this process's variables."""
    from loky.backend import resource_tracker

    previous = os.environ.get(_SAFE_PATH)
    os.environ[_SAFE_PATH] = "1"
    try:
        resource_tracker.ensure_running()
        if os.name == "posix":
            multiprocessing.resource_tracker.ensure_running()
    finally:
        if previous is None:
            del os.environ[_SAFE_PATH]
        else:
            os.environ[_SAFE_PATH] = previous
