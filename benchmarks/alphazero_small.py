"""AlphaZero's presets for tic-tac-toe and CartPole.

python benchmarks/alphazero_small.py [tictactoe] [cartpole]
"""

import tempfile
from pathlib import Path
from typing import Any

from perfect_play import lines_lost
from results_file import record_each_seed
from whyrl_runs import first_step_at, measure_training, policies_to_score

import whyrl


def tictactoe(seed: int) -> dict[str, Any]:
    """Train the preset, and count the lines of play that it loses, beside an untrained agent."""
    with tempfile.TemporaryDirectory() as folder:
        figures = measure_training(["alphazero", "tictactoe", "--seed", str(seed)], Path(folder, "run"))
        untrained = whyrl.train(
            "alphazero", "tictactoe", seed=seed, steps=1, out=Path(folder, "control"), progress=False
        )
        return figures | {
            "lines_lost": lines_lost(whyrl.load(Path(folder, "run"))),
            "lines_lost_with_one_simulation": lines_lost(whyrl.load(Path(folder, "run"), simulations=1)),
            "lines_lost_untrained": lines_lost(whyrl.load(untrained)),
        }


def cartpole(seed: int) -> dict[str, Any]:
    """Train the preset, and return its scores and the step at which it first reached 475."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        figures = measure_training(["alphazero", "cartpole", "--seed", str(seed)], run)
        first_step = first_step_at(475, run)
        scores = {
            name: whyrl.evaluate(policy, "CartPole-v1", seed=seed).mean_return
            for name, policy in policies_to_score(run).items()
        }
    return figures | {"first_evaluation_at_475": first_step} | scores


if __name__ == "__main__":
    tasks = {"tictactoe": (tictactoe, 5), "cartpole": (cartpole, 3)}
    record_each_seed("alphazero_small", tasks, peers=("open-spiel",))
