"""Runs whyrl's commands in new processes, and reads the run folders that they leave."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tasks import FIRST_SEED

from whyrl.runs.metrics import read_metrics

_WHYRL = [sys.executable, "-m", "whyrl"]
# A process inherits the peak memory of the one that starts it, so a small one starts the command.
_PRINT_PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure_command(arguments: list[str], *, cwd: Path | None = None) -> dict[str, Any]:
    """Run a whyrl command, and return its wall time, start-up included, and its peak memory. Linux only."""
    start = time.perf_counter()
    kibibytes = subprocess.check_output(
        [sys.executable, "-c", _PRINT_PEAK_MEMORY, *_WHYRL, *arguments], cwd=cwd
    )
    return {
        "wall_seconds": round(time.perf_counter() - start, 1),
        "megabytes": round(int(kibibytes) * 1024 / 1e6),
    }


def measure_training(arguments: list[str], out: Path) -> dict[str, Any]:
    """Run `whyrl train`, and return its steps, training time, wall time and peak memory."""
    cost = measure_command(["train", *arguments, "--out", str(out)])
    run = json.loads((out / "run.json").read_text())
    return {"steps": run["steps"], "train_seconds": round(run["train_seconds"], 1)} | cost


def play_match(game: str, run: Path, opponent: str, *, simulations: int) -> dict[str, Any]:
    """Play 100 games between a run and an opponent, and return the run's results."""
    flags = ["--games=100", f"--simulations={simulations}", f"--seed={FIRST_SEED}", "--json"]
    output = subprocess.check_output([*_WHYRL, "tournament", game, str(run), opponent, *flags])
    match = json.loads(output)["matches"][0]
    return {key: match[key] for key in ("wins", "draws", "losses", "points", "distinct_games")}


def metric_rows(run: Path, key: str) -> Iterator[dict[str, Any]]:
    """Yield the rows of a run's metrics that have `key`."""
    return read_metrics(run / "metrics.jsonl", having=key)


def first_step_at(goal: float, run: Path) -> int | None:
    """Return the step of the run's first evaluation that reached `goal`, or None."""
    return next((row["step"] for row in metric_rows(run, "eval_return") if row["eval_return"] >= goal), None)


def policies_to_score(run: Path) -> dict[str, Path]:
    """Return the policy that `whyrl.load` gives and the last policy, by the key of each one's score."""
    return {"score": run, "last_policy_score": run / "policies/latest.safetensors"}
