"""MuZero's presets, and its defaults where it has none. Each run has one thread.

python benchmarks/muzero_presets.py [TASK...]
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from perfect_play import lines_lost
from results_file import record_each_seed
from whyrl_runs import first_step_at, measure_training, play_match, policies_to_score

import whyrl

# The environment, the return to reach, and the number of seeds.
CONTROL = {
    "cartpole": ("CartPole-v1", 475, 10),
    "mountaincar": ("MountainCar-v0", -110, 3),
    "pendulum": ("Pendulum-v1", -200, 3),
    "lunarlander": ("LunarLander-v3", 200, 1),
    "defaults/acrobot": ("Acrobot-v1", -100, 1),
    "defaults/mountaincar-continuous": ("MountainCarContinuous-v0", 90, 1),
    "defaults/frozenlake": ("FrozenLake-v1", 0.7, 3),
    "lunarlander-continuous": ("LunarLanderContinuous-v3", 150, 1),
}
OPEN_LOOP_STEPS = (10, 50, 200)  # between observations; the last is a whole MountainCar episode


@contextmanager
def trained(arguments: list[str], seed: int) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Train MuZero on one thread, and yield the temporary run folder and the cost of training."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        yield run, measure_training(["muzero", *arguments, f"--seed={seed}", "--set=threads=1"], run)


def control(env: str, goal: float, seed: int) -> dict[str, Any]:
    """Train on a control task, and return the cost and the scores."""
    with trained([env], seed) as (run, figures):
        figures["first_evaluation_at_goal"] = first_step_at(goal, run)
        for key, policy in policies_to_score(run).items():
            episodes = 2000 if env == "FrozenLake-v1" else 100  # Each of its returns is 0 or 1.
            figures[key] = round(whyrl.evaluate(policy, seed=seed, episodes=episodes).mean_return, 3)
        if env == "MountainCar-v0":
            figures["open_loop"] = {
                steps: whyrl.evaluate(run, refresh=steps, seed=seed).mean_return for steps in OPEN_LOOP_STEPS
            }
    return figures


def tictactoe(seed: int) -> dict[str, Any]:
    """Train on tic-tac-toe, and return the cost and the number of lines of play that beat the agent."""
    with trained(["tictactoe"], seed) as (run, figures):
        return figures | {"lines_lost": lines_lost(whyrl.load(run))}


def small_hex(seed: int) -> dict[str, Any]:
    """Train on 5x5 Hex, and return the cost and the results against OpenSpiel's MCTS."""
    with trained(["hex", "--boardsize=5"], seed) as (run, figures):
        simulations = whyrl.load(run).settings.to_dict()["play_simulations"]
        for opponent in ("bot:mcts:200", "bot:mcts:1000"):
            figures[opponent] = play_match("hex", run, opponent, simulations=simulations)
    return figures


TASKS = {
    **{name: (partial(control, env, goal), num_seeds) for name, (env, goal, num_seeds) in CONTROL.items()},
    "tictactoe": (tictactoe, 3),
    "hex": (small_hex, 1),
}

if __name__ == "__main__":
    record_each_seed("muzero_presets", TASKS, peers=("open-spiel",))
