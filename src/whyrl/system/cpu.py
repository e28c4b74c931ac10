"""The cores and threads that this process may use."""

import math
import os

from whyrl.system import cgroups

CORES_VARIABLE = "WHYRL_CORES"  # how many of the machine's cores this process may count on


def usable_cores() -> int:
    """Return how many cores this process may use, which is how many busy worker processes it may start."""
    if (share := os.environ.get(CORES_VARIABLE, "")).isdecimal():
        return max(1, int(share))
    import joblib

    # joblib reads only the topmost control group, and not every Slurm cluster enforces what it grants.
    slurm = int_from_environ("SLURM_CPUS_PER_TASK") or int_from_environ("SLURM_CPUS_ON_NODE")
    return max(1, math.ceil(min(joblib.cpu_count(), cgroups.cpu_quota(), slurm or math.inf)))


def usable_threads() -> int:
    """Return how many threads this process may compute on: its cores, or OMP_NUM_THREADS if that is fewer."""
    cores = usable_cores()
    return min(cores, int_from_environ("OMP_NUM_THREADS") or cores)


def int_from_environ(name: str) -> int | None:
    """Return the positive whole number in an environment variable, or the first of a list such as "4,2"."""
    first = os.environ.get(name, "").partition(",")[0].strip()
    return (int(first) or None) if first.isdecimal() else None
