"""Peak memory of each CartPole preset, and of the same run ten times as long. Linux only."""

import tempfile
from pathlib import Path

from results_file import record
from tasks import FIRST_SEED
from whyrl_runs import measure_training

from whyrl.presets import presets_of


def peak_megabytes(algorithm: str, steps: int) -> float:
    """Return the peak memory of training on CartPole for `steps`."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--steps", str(steps), "--seed", str(FIRST_SEED)]
        return measure_training([algorithm, "cartpole", *flags], Path(out))["megabytes"]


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
