"""What `whyrl experiment` and `whyrl report` cost, and the results of the example jobs. Linux only.

python benchmarks/experiments.py [TASK...]
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from results_file import record
from tasks import report_seeds
from whyrl_runs import measure_command

import whyrl
from whyrl.experiments.report.api import write_report
from whyrl.experiments.report.options import ReportOptions

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def _job(folder: Path, **job: Any) -> list[str]:
    (folder / "job.json").write_text(json.dumps({"algorithm": "ppo", "env": "cartpole"} | job))
    return ["experiment", "-c", str(folder / "job.json"), "--out", str(folder / "out")]


def overhead(folder: Path) -> dict[str, float]:
    """Time 20 runs of 10 s on 2 jobs, and compare that with their training time. It needs an idle machine."""
    figures = measure_command([*_job(folder, minutes=10 / 60, seeds=list(report_seeds(20))), "--jobs=2"])
    training = sum(json.loads(file.read_text())["train_seconds"] for file in folder.glob("out/*/run.json"))
    return figures | {
        "train_seconds": round(training, 1),
        "ratio": round(figures["wall_seconds"] / (training / 2), 3),
    }


def dry_run(folder: Path) -> dict[str, float]:
    """Time the planning of 10,000 runs that all differ in their settings."""
    grid = {"learning_rate": [n / 1e4 for n in range(1, 101)], "gamma": [1 - n / 1e3 for n in range(100)]}
    return measure_command([*_job(folder, grid=grid), "--dry-run"])


def report(runs: int, folder: Path) -> dict[str, float]:
    """Time a report on `runs` copies of one real run, with made-up scores and five seeds to a setting."""
    real = whyrl.train("ppo", "cartpole", out=folder / "real", progress=False).path
    run = json.loads((real / "run.json").read_text())
    for number in range(runs):
        varied = {"seed": number % 5, "epochs": 1 + number // 5 % 4, "batch_size": 64 + number // 20}
        (copy := folder / "runs" / str(number)).mkdir(parents=True)
        shutil.copy(real / "metrics.jsonl", copy)
        scored = run | {"mean_return": number * 37 % 500, "settings": run["settings"] | varied}
        (copy / "run.json").write_text(json.dumps(scored))
    return measure_command(["report", str(folder / "runs")])


def example(job: str, folder: Path) -> dict[str, Any]:
    """Run an example job, and return its cost, its scores and the effects that its report finds."""
    figures = measure_command(["experiment", "-c", job, "--out", str(folder)], cwd=EXAMPLES)
    summary, _ = write_report([folder], Path("runs", f"report-{Path(job).stem}"), ReportOptions())
    scores: dict[str, list[float]] = {}
    for run in summary["runs"]:
        scores.setdefault(run["setting"], []).append(run["mean_return"])
    return figures | {"scores": scores, "effects": summary["effects"]}


TASKS: dict[str, Callable[[Path], Any]] = {
    "overhead": overhead,
    "dry-run": dry_run,
    "report-200": partial(report, 200),
    "report-2000": partial(report, 2000),
    "muzero-ablations": partial(example, "Configurations/JobConfigs/CartPoleAblations.json"),
    "world-models": partial(example, "jobs/world_models.toml"),
}

if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            record("experiments", task, TASKS[task](Path(scratch)))
