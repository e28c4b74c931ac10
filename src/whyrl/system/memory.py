"""The free memory, so that work that cannot fit is refused before it starts."""

import math

import psutil

from whyrl.core.errors import InputError
from whyrl.system import cgroups
from whyrl.system.cpu import int_from_environ


def require_memory(size: int, *, what: str, fix: str) -> None:
    """Raise InputError if fewer than `size` bytes are free. The message names `what` and ends with `fix`."""
    available = available_memory()
    if size > available:
        raise InputError(f"{what} needs {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. {fix}")


def available_memory() -> int:
    """Return the bytes that this process can still take, within its machine, container and Slurm job."""
    return int(min(psutil.virtual_memory().available, cgroups.free_memory(), _free_in_slurm_job()))


def _free_in_slurm_job() -> float:
    """Return what is left of the job's memory. Without control groups, Slurm kills a job that takes more."""
    cpus = int_from_environ("SLURM_CPUS_ON_NODE") or int_from_environ("SLURM_CPUS_PER_TASK") or 1
    per_cpu = int_from_environ("SLURM_MEM_PER_CPU") or math.inf
    mebibytes = int_from_environ("SLURM_MEM_PER_NODE") or cpus * per_cpu
    return max(0, mebibytes * 2**20 - psutil.Process().memory_info().rss)
