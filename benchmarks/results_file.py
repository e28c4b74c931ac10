"""Keeps each benchmark's figures in `results/`, beside the machine and versions that gave them."""

import json
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def recorded(benchmark: str, part: str = "figures") -> dict[str, Any]:
    """Return one part of a benchmark's results file, or nothing if there is no file."""
    path = RESULTS / f"{benchmark}.json"
    return dict(json.loads(path.read_text())[part]) if path.exists() else {}


def record(
    benchmark: str, name: str, figures: object, *, peers: tuple[str, ...] = ("stable-baselines3",)
) -> None:
    """Replace one entry of a benchmark's results file, so that a long benchmark can be run in parts."""
    packages = ("torch", "numba", "gymnasium", *peers)
    machine = f"{_processor()}, {os.cpu_count()} cores, {platform.system()}"
    content = {
        "hardware": recorded(benchmark, "hardware") | {name: machine},
        "versions": {"python": platform.python_version()} | {p: metadata.version(p) for p in packages},
        "figures": recorded(benchmark) | {name: figures},
    }
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{benchmark}.json").write_text(json.dumps(content, indent=1) + "\n")
    print(name, json.dumps(figures), flush=True)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
