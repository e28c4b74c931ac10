"""AlphaZero's presets for tic-tac-toe and CartPole.

python benchmarks/alphazero_small.py [tictactoe] [cartpole]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from peak_memory import train_and_weigh
from perfect_play import lines_lost
from results_file import record
from tasks import FIRST_SEED, first_step_at

import whyrl


def tictactoe(seed: int) -> dict[str, Any]:
    """Train the preset, and count the lines of play that it loses, beside an untrained agent."""
    with tempfile.TemporaryDirectory() as folder:
        figures = train_and_weigh(["alphazero", "tictactoe", "--seed", str(seed)], Path(folder, "run"))
        untrained = whyrl.train(
            "alphazero", "tictactoe", seed=seed, steps=1, out=Path(folder, "control"), progress=False
        )
        return {"seed": seed, **figures} | {
            "lines_lost": lines_lost(whyrl.load(Path(folder, "run"))),
            "lines_lost_with_one_simulation": lines_lost(whyrl.load(Path(folder, "run"), simulations=1)),
            "lines_lost_untrained": lines_lost(whyrl.load(untrained)),
        }


def cartpole(seed: int) -> dict[str, Any]:
    """Train the preset, and return its scores and the step at which it first reached 475."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        figures = train_and_weigh(["alphazero", "cartpole", "--seed", str(seed)], run)
        arrived = first_step_at(475, run)
        scores = {
            name: whyrl.evaluate(policy, "CartPole-v1", seed=seed).mean_return
            for name, policy in (("score", run), ("last_policy_score", run / "policies/latest.safetensors"))
        }
    return {"seed": seed, **figures, "first_evaluation_at_475": arrived, **scores}


if __name__ == "__main__":
    for name in sys.argv[1:] or ("tictactoe", "cartpole"):
        measure, seeds = {"tictactoe": (tictactoe, 5), "cartpole": (cartpole, 3)}[name]
        record(
            "alphazero_small",
            name,
            [measure(FIRST_SEED + index) for index in range(seeds)],
            peers=("open-spiel",),
        )
