"""File locks that allow one process at a time to write to a folder.

The operating system releases a lock when its holder dies, so a killed process leaves no stale lock.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from whyrl.core.errors import InputError

_LOCK_FILE = ".lock"


@contextlib.contextmanager
def locked(folder: Path, *, busy_message: str) -> Iterator[None]:
    """Create `folder` and hold its lock, or raise InputError with `busy_message` if it is held already."""
    lock = filelock.FileLock(folder / _LOCK_FILE)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # `is_locked` holds the lock for a moment.
    except filelock.Timeout:
        raise InputError(busy_message) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Return whether some process holds the folder's lock."""
    try:
        with filelock.FileLock(folder / _LOCK_FILE, timeout=0):
            return False
    except filelock.Timeout:
        return True
