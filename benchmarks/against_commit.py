"""Today's code beside an earlier commit: whether it learns the same weights, and whether it is as fast.

python benchmarks/against_commit.py COMMIT [weights] [speed] [PRESET...]

Both commits are unpacked into a temporary folder, so each starts with an empty Numba cache. `speed` runs them
in turn, and needs an idle machine. A PRESET, of those in workloads.py, compares the weights at the start of a
long benchmark, whose figures still hold if the weights are the same.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from results_file import record
from safetensors.numpy import load_file
from tasks import report_seeds
from workloads import PRESET_RUNS

from whyrl.runs.migrations import migrate_array_name

BENCHMARK = "against_commit"
_HERE = Path(__file__).resolve().parent
_POLICY = "policies/latest.safetensors"


def unpack(commit: str, tree: Path) -> Path:
    """Write a commit's source and benchmarks to `tree`, and return that folder."""
    tree.mkdir()
    command = ["git", "archive", commit, "src", "benchmarks"]
    archive = subprocess.run(command, cwd=_HERE.parent, check=True, capture_output=True).stdout
    subprocess.run(["tar", "x"], cwd=tree, input=archive, check=True)
    (tree / "benchmarks/workloads.py").write_bytes((_HERE / "workloads.py").read_bytes())
    return tree


def run_workloads(tree: Path, *arguments: str) -> str:
    """Run workloads.py with the code in `tree`, and return the last line that it printed."""
    environ = os.environ | {"PYTHONPATH": str(tree / "src")}
    environ.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "benchmarks/workloads.py", *arguments]
    output = subprocess.run(command, cwd=tree, env=environ, check=True, stdout=subprocess.PIPE, text=True)
    return output.stdout.splitlines()[-1]


def weight_differences(old: Path, new: Path, *presets: str) -> dict[str, float]:
    """Return the largest difference between the two commits' weights after each short run."""
    for tree in (old, new):
        names = json.loads(run_workloads(tree, "weights", *presets))
    differences = {}
    for name in names:
        before, after = (load_file(tree / name / _POLICY) for tree in (old, new))
        if before.keys() != after.keys():
            before = {migrate_array_name(key, 1): array for key, array in before.items()}
        differences[name] = max(
            float(np.abs(before[key].astype(float) - after[key]).max(initial=0)) for key in after
        )
    return differences


def speed_ratios(old: Path, new: Path) -> dict[str, dict]:
    """Return each workload's seconds on both commits, and the ratio of the new median to the old."""
    seconds: dict[Path, list[dict[str, float]]] = {old: [], new: []}
    for seed in report_seeds(3):
        for tree in (old, new):
            seconds[tree].append(json.loads(run_workloads(tree, "speed", str(seed))))
    figures = {}
    for name in seconds[new][0]:
        before, after = ([round(run[name], 4) for run in seconds[tree]] for tree in (old, new))
        figures[name] = {"old": before, "new": after, "ratio": round(median(after) / median(before), 2)}
    return figures


if __name__ == "__main__":
    measures = {"weights": weight_differences, "speed": speed_ratios}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join([*measures, *PRESET_RUNS]))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trees = unpack(arguments.commit, Path(folder, "old")), unpack("HEAD", Path(folder, "new"))
        for measure in arguments.measures or measures:
            figures = (
                measures[measure](*trees) if measure in measures else weight_differences(*trees, measure)
            )
            record(BENCHMARK, measure, {"commit": arguments.commit} | figures)
