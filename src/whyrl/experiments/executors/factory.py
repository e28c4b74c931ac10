"""Which crew does the work, and how large it is."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from whyrl.core.errors import notice
from whyrl.experiments.executors.cluster import RayExecutor
from whyrl.experiments.executors.local import JobExecutor, LocalExecutor, Resources
from whyrl.system.cpu import usable_cores

_MOST_RAY_TASKS = 1000  # Those that wait in Ray's queue are what makes a cluster scale up.


@contextlib.contextmanager
def make_executor(
    *,
    ray: str | None,
    jobs: int | None,
    most_useful: int,
    threads: int,
    out: Path | None,
    names: Iterable[object],
    resources_of: Callable[[Any], Resources] = lambda _: Resources(),
) -> Iterator[JobExecutor]:
    """`threads` is the most that a run asks for. Every node needs the `names` that are files."""
    if ray is not None:
        parts = (part for name in names if isinstance(name, str) for part in (name, name.rpartition(":")[0]))
        readable = sorted(filter(_exists, set(map(Path, parts))))
        size = max(1, min(jobs or _MOST_RAY_TASKS, most_useful))
        with contextlib.closing(RayExecutor(ray, size=size, resources_of=resources_of)) as cluster:
            cluster.require_shared(writable=out, readable=readable)
            yield cluster
        return
    cores = usable_cores()
    size = max(1, min(jobs or cores, cores // threads, most_useful))
    if jobs and size < min(jobs, most_useful):
        notice(f"There are {cores} cores, so {size} runs go at a time and not {jobs}.")
    with contextlib.closing(LocalExecutor(size, cores_each=max(1, cores // size))) as crew:
        yield crew


def _exists(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return path.exists()
    return False
