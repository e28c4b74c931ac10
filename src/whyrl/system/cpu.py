"""The number of cores and threads that this process may use."""

import math
import os

from whyrl.system import cgroups

CORES_VARIABLE = "WHYRL_CORES"  # overrides the number of cores


def usable_cores() -> int:
    """Return how many cores this process may use, which is how many busy worker processes it may start."""
    override = os.environ.get(CORES_VARIABLE, "")
    if override.isdecimal():
        return max(1, int(override))
    import loky

    # loky knows CPU affinity, but reads only the topmost control group, not a Slurm job's or a service's.
    cores = math.ceil(min(loky.cpu_count(), cgroups.cpu_quota()))
    # Not every Slurm cluster enforces what it grants.
    slurm_cores = int_from_environ("SLURM_CPUS_PER_TASK") or int_from_environ("SLURM_CPUS_ON_NODE")
    return min(cores, slurm_cores or cores)


def usable_threads() -> int:
    """Return how many threads this process may compute on: its cores, or OMP_NUM_THREADS if that is fewer."""
    cores = usable_cores()
    return min(cores, int_from_environ("OMP_NUM_THREADS") or cores)


def int_from_environ(name: str) -> int | None:
    """Return the positive integer in an environment variable, or the first of a list such as "4,2"."""
    first = os.environ.get(name, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) > 0 else None
