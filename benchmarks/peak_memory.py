"""Peak memory of each CartPole preset, and of the same run ten times as long. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_file import record
from tasks import FIRST_SEED

from whyrl.presets import presets_of


def train_and_weigh(arguments: list[str], out: Path) -> dict[str, float]:
    """`whyrl train` in a process of its own. Its wall time includes start-up and evaluation."""
    command, start = (
        [sys.executable, "-m", "whyrl", "train", *arguments, "--out", str(out)],
        time.perf_counter(),
    )
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise RuntimeError(f"The run ended with status {status}.")
    wall_seconds, run = time.perf_counter() - start, json.loads((out / "run.json").read_text())
    return {
        "steps": run["steps"],
        "train_seconds": round(run["train_seconds"], 1),
        "wall_seconds": round(wall_seconds, 1),
        "megabytes": round(usage.ru_maxrss * 1024 / 1e6),
    }


def peak_megabytes(algorithm: str, steps: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--steps", str(steps), "--seed", str(FIRST_SEED)]
        return train_and_weigh([algorithm, "cartpole", *flags], Path(out))["megabytes"]


if __name__ == "__main__":
    for name in ("ppo", "dqn"):
        steps = presets_of(name)["cartpole"]["steps"]
        peak_megabytes(name, 100)  # warms the caches, since compiling takes memory of its own
        usual, longer = peak_megabytes(name, steps), peak_megabytes(name, 10 * steps)
        figures = {
            "megabytes": usual,
            "ten_times_longer": longer,
            "growth_percent": round(100 * (longer / usual - 1), 1),
        }
        record("peak_memory", name, figures)
