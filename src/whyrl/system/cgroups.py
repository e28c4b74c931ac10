"""The CPU and memory limits of Linux control groups (v1 and v2), as containers and schedulers set them."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
_MEMORY_FILES = (  # the limit, the usage, and the prefix of the keys in memory.stat that count subgroups
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cpu_quota() -> float:
    """Return how many cores' worth of time this process's groups allow; infinity if none has a limit."""
    cores = math.inf
    for group in _groups("cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        if not quota:  # v1 has a file for each.
            quota, period = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal():  # No limit is "max" or -1.
            cores = min(cores, int(quota) / int(period))
    return cores


def free_memory() -> float:
    """Return the bytes that this process's groups can still take; infinity if none has a limit."""
    free = math.inf
    for group in _groups("memory"):
        stat = dict(line.split(maxsplit=1) for line in _read(group / "memory.stat").splitlines())
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _read(group / limit_file)).isdecimal():
                # The usage counts cached files, which the kernel drops when it needs the room.
                cached = sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                used = max(0, int(_read(group / usage_file) or 0) - cached)
                free = min(free, max(0, int(limit) - used))
    return free


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's group and of each visible ancestor, since all their limits apply."""
    paths = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            root, mount_point = mount.split()[3:5]
            # A container may be shown only its own group, under a name that the host gave it.
            inner = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            yield from (mount_point / part for part in (inner, *inner.parents))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
