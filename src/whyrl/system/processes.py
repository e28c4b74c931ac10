"""Spawning worker processes that import nothing from the current folder, which may be a stranger's."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType

_SAFE_PATH, _OURS = "PYTHONSAFEPATH", "whyrl"


@contextlib.contextmanager
def spawning() -> Iterator[None]:
    """Make the processes that `multiprocessing` spawns inside this block safe. Each calls `spawned` first.

    They start as `python -c`, which would look in the current folder before the standard library. They
    would also run the user's script again, and with it a second training.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    os.environ[_SAFE_PATH] = os.environ.get(_SAFE_PATH) or _OURS
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        spawned()


def spawned() -> None:
    """Remove the variable that `spawning` set, since a simulator's scripts may import their neighbours."""
    if os.environ.get(_SAFE_PATH) == _OURS:
        del os.environ[_SAFE_PATH]
