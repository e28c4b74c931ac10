"""Peak memory of each CartPole preset, and of the same run ten times as long. Linux only."""

import os
import subprocess
import sys
import tempfile

from results_file import record
from tasks import FIRST_SEED

from whyrl.presets import presets_of


def peak_megabytes(algorithm: str, steps: int) -> int:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--steps", str(steps), "--seed", str(FIRST_SEED), "--out", out]
        job = subprocess.Popen(
            [sys.executable, "-m", "whyrl", "train", algorithm, "cartpole", *flags], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise RuntimeError(f"The run ended with status {status}.")
    return round(usage.ru_maxrss * 1024 / 1e6)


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
