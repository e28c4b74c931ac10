"""Refusing work that cannot fit, before it starts rather than hours in."""

from pathlib import Path

import psutil

from whyrl.core.errors import InputError


def require_memory(size: int, *, what: str, fix: str) -> None:
    available = min(psutil.virtual_memory().available, _container_limit())
    if size > available:
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. {fix}")


def _container_limit() -> float:
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return float("inf")
