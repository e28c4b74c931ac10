"""MuZero's presets, and its defaults where it has none. Each run has one thread.

python benchmarks/muzero_presets.py [TASK...]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from match import match
from peak_memory import train_and_weigh
from perfect_play import lines_lost
from results_file import record
from tasks import FIRST_SEED, first_step_at

import whyrl

# What it trains and is scored on, the goal, and how many seeds.
CONTROL = {
    "cartpole": ("CartPole-v1", 475, 10),
    "mountaincar": ("MountainCar-v0", -110, 3),
    "pendulum": ("Pendulum-v1", -200, 3),
    "lunarlander": ("LunarLander-v3", 200, 1),
    "defaults/acrobot": ("Acrobot-v1", -100, 1),
    "defaults/mountaincar-continuous": ("MountainCarContinuous-v0", 90, 1),
    "defaults/frozenlake": ("FrozenLake-v1", 0.7, 1),
}
BOARD_SEEDS = {"tictactoe": 3, "hex": 1}
REFRESHES = (10, 50, 200)  # The last is the whole of a MountainCar episode.


def control(name: str, run: Path, seed: int) -> dict[str, Any]:
    """Train on a control task, and return the cost and the scores."""
    env, goal, _ = CONTROL[name]
    figures: dict[str, Any] = train([env], run, seed)
    figures["first_evaluation_at_goal"] = first_step_at(goal, run)
    for key, policy in (("score", run), ("last_policy_score", run / "policies/latest.safetensors")):
        figures[key] = round(whyrl.evaluate(policy, seed=seed).mean_return, 2)
    if name == "mountaincar":
        figures["blind"] = {n: whyrl.evaluate(run, refresh=n, seed=seed).mean_return for n in REFRESHES}
    return figures


def board(name: str, run: Path, seed: int) -> dict[str, Any]:
    """Train on a board game, and return the cost and the results against fixed opponents."""
    if name == "tictactoe":
        return train([name], run, seed) | {"lines_lost": lines_lost(whyrl.load(run))}
    figures: dict[str, Any] = train([name, "--boardsize", "5"], run, seed)
    simulations = whyrl.load(run).settings.to_dict()["play_simulations"]
    opponents = ("bot:mcts:200", "bot:mcts:1000")
    return figures | {opponent: match(name, run, opponent, simulations=simulations) for opponent in opponents}


def train(arguments: list[str], run: Path, seed: int) -> dict[str, Any]:
    """Train MuZero on one thread, and return the cost."""
    return {"seed": seed} | train_and_weigh(
        ["muzero", *arguments, "--seed", str(seed), "--set", "threads=1"], run
    )


if __name__ == "__main__":
    for task in sys.argv[1:] or (*CONTROL, *BOARD_SEEDS):
        measure, count = (control, CONTROL[task][2]) if task in CONTROL else (board, BOARD_SEEDS[task])
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                measure(task, Path(folder, str(seed)), seed) for seed in range(FIRST_SEED, FIRST_SEED + count)
            ]
        record("muzero_presets", task, runs, peers=("open-spiel",))
