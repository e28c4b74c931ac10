"""Keeps each benchmark's figures in `results/`, beside the machine and versions that gave them."""

import json
import os
import platform
import sys
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from tasks import report_seeds

RESULTS = Path(__file__).parent / "results"


def recorded(benchmark: str, part: str = "figures") -> dict[str, Any]:
    """Return one part of a benchmark's results file, or nothing if there is no file."""
    path = RESULTS / f"{benchmark}.json"
    return dict(json.loads(path.read_text())[part]) if path.exists() else {}


def record(benchmark: str, name: str, figures: object, *, peers: tuple[str, ...] = ()) -> None:
    """Replace one entry of a benchmark's results file, so that a long benchmark can be run in parts.

    `peers` names further packages whose versions are recorded.
    """
    packages = ("torch", "numba", "gymnasium", *peers)
    machine = f"{_processor()}, {os.cpu_count()} cores, {platform.system()}"
    versions = {"python": platform.python_version()} | {p: metadata.version(p) for p in packages}
    content = {
        "hardware": recorded(benchmark, "hardware") | {name: machine},
        "versions": recorded(benchmark, "versions") | {name: versions},
        "figures": recorded(benchmark) | {name: figures},
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{benchmark}.json").write_text(json.dumps(content, indent=1) + "\n")
    print(name, json.dumps(figures), flush=True)


def record_each_seed(
    benchmark: str,
    tasks: Mapping[str, tuple[Callable[[int], dict[str, Any]], int]],
    *,
    peers: tuple[str, ...] = (),
) -> None:
    """Run and record the tasks that the command line names, or all of them.

    A task is a function from a seed to its figures, and the number of seeds to run.
    """
    for name in sys.argv[1:] or tasks:
        measure, num_seeds = tasks[name]
        runs = [{"seed": seed} | measure(seed) for seed in report_seeds(num_seeds)]
        record(benchmark, name, runs, peers=peers)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
