"""Chooses a job's executor and its number of workers."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from whyrl.core.errors import notice
from whyrl.experiments.executors.base import JobExecutor, Resources
from whyrl.experiments.executors.cluster import RayExecutor
from whyrl.experiments.executors.local import LocalExecutor
from whyrl.system.cpu import usable_cores

_MAX_RAY_TASKS = 1000  # Tasks that wait in Ray's queue are what makes a cluster scale up.


@contextlib.contextmanager
def make_executor(
    *,
    ray: str | None,
    jobs: int | None,
    num_tasks: int,
    cores_per_task: int,
    out: Path | None,
    names: Iterable[object],
    resources_of: Callable[[Any], Resources] = lambda _: Resources(),
) -> Iterator[JobExecutor]:
    """Yield an executor on the Ray cluster at the address `ray`, or else on this machine.

    It has at most `jobs` workers, and no more than `num_tasks`. A cluster's nodes must be able to write to
    `out`, and to read each file that `names` (of environments, players and so on) refer to.
    """
    if ray is not None:
        num_workers = max(1, min(jobs or _MAX_RAY_TASKS, num_tasks))
        with contextlib.closing(RayExecutor(ray, num_workers, resources_of=resources_of)) as cluster:
            cluster.check_nodes(writable=out, readable=_files_named_by(names))
            yield cluster
        return
    cores = usable_cores()
    num_workers = max(1, min(jobs or cores, cores // cores_per_task, num_tasks))
    if jobs and num_workers < min(jobs, num_tasks):
        notice(f"There are {cores} cores, so {num_workers} runs train at a time, and not {jobs}.")
    with contextlib.closing(
        LocalExecutor(num_workers, cores_per_worker=max(1, cores // num_workers))
    ) as local:
        yield local


def _files_named_by(names: Iterable[object]) -> list[Path]:
    """Return the existing paths among names such as `runs/a` and `envs.py:Maze`."""
    files = set()
    for name in names:
        if isinstance(name, str):
            for path in (Path(name), Path(name.rpartition(":")[0])):
                with contextlib.suppress(OSError, ValueError):  # A name need not be a valid path.
                    if path.exists():
                        files.add(path)
    return sorted(files)
