"""Memory: refusing work that cannot fit before it starts, and reusing what is freed."""

import ctypes
import platform
from pathlib import Path

import psutil

from whyrl.core.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for its options


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each batch of images would fault all its pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_TRIM_THRESHOLD, 256 << 20)


def require_memory(size: int, *, what: str, fix: str) -> None:
    available = min(psutil.virtual_memory().available, _container_limit())
    if size > available:
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. {fix}")


def _container_limit() -> float:
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return float("inf")
