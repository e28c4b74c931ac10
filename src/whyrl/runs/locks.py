"""One process at a time in a folder. The system drops a lock when its holder dies, so a kill leaves none."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from whyrl.core.errors import InputError

_NAME = ".lock"


@contextlib.contextmanager
def locked(folder: Path, *, busy_message: str) -> Iterator[None]:
    lock = filelock.FileLock(folder / _NAME)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # long enough to outlast an `is_locked` probe
    except filelock.Timeout:
        raise InputError(busy_message) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    try:
        with filelock.FileLock(folder / _NAME, timeout=0):
            return False
    except filelock.Timeout:
        return True
