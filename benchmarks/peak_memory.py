"""Peak memory of each CartPole preset, and of the same run ten times as long. Linux only."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_file import record
from tasks import FIRST_SEED

from whyrl.presets import presets_of

# A process inherits the peak of the one that starts it, so a small one does that.
_WEIGH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def weigh(arguments: list[str], *, folder: Path | None = None) -> dict[str, float]:
    """Run a whyrl command in a new process, and return its wall time (with start-up) and peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _WEIGH, sys.executable, "-m", "whyrl", *arguments]
    kibibytes = subprocess.check_output(command, cwd=folder)
    return {
        "wall_seconds": round(time.perf_counter() - start, 1),
        "megabytes": round(int(kibibytes) * 1024 / 1e6),
    }


def train_and_weigh(arguments: list[str], out: Path) -> dict[str, float]:
    """Run `whyrl train`, and return its steps, training time, wall time and peak memory."""
    figures, run = weigh(["train", *arguments, "--out", str(out)]), json.loads((out / "run.json").read_text())
    return {"steps": run["steps"], "train_seconds": round(run["train_seconds"], 1)} | figures


def peak_megabytes(algorithm: str, steps: int) -> float:
    """Return the peak memory of training on CartPole for `steps`."""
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
