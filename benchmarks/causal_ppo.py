"""causal-ppo's presets, beside ppo's at the same real steps. Each run has one thread.

python benchmarks/causal_ppo.py [TASK...]
"""

import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from build_order import best_build_order
from results_file import record_each_seed
from whyrl_runs import first_step_at, measure_training

import whyrl

GOAL_FRACTION = 0.9  # of the best build order's marines
PPO_LANDER_STEPS = (48_000, 150_000)
PPO_TUNED_FOR_MARINES = ["--set=rollout_steps=32", "--set=learning_rate=0.003", "--set=entropy_weight=0.02"]


def train_and_score(
    algorithm: str, env: str, seed: int, goal: float, flags: Sequence[str] = ()
) -> dict[str, Any]:
    """Train on one thread, and return the cost, the score and the step at which `goal` was first reached."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        figures = measure_training([algorithm, env, "--seed", str(seed), "--set", "threads=1", *flags], run)
        score = round(whyrl.evaluate(run, seed=seed).mean_return, 1)
        return figures | {"score": score, "first_evaluation_at_goal": first_step_at(goal, run)}


def cartpole(seed: int) -> dict[str, Any]:
    """Return the results of causal-ppo's CartPole preset."""
    return train_and_score("causal-ppo", "CartPole-v1", seed, 475)


def lander(env: str, seed: int) -> dict[str, Any]:
    """Return the results of causal-ppo and of ppo on a LunarLander.

    ppo's learning rate decays over the steps that it is given, as its preset's does over a longer run.
    """
    decay = '--set=learning_rate=[[0, 3e-3], ["100%", 1e-4]]'
    ppo = [train_and_score("ppo", env, seed, 100, [f"--steps={steps}", decay]) for steps in PPO_LANDER_STEPS]
    return train_and_score("causal-ppo", env, seed, 100) | {"ppo": ppo}


@cache
def most_marines() -> int:
    """Return the number of marines of the best build order that beam search finds."""
    return best_build_order()[0]


def buildmarine(seed: int) -> dict[str, Any]:
    """Return the results of causal-ppo, ppo and beam search on Build-Marine.

    The simulator is deterministic, so one episode is an exact evaluation. Both sides are evaluated equally
    often.
    """
    run = partial(train_and_score, env="buildmarine", seed=seed, goal=GOAL_FRACTION * most_marines())
    flags = ["--steps=40000", "--set=eval_every=400", "--set=eval_episodes=1"]
    ppo = {"ppo": run("ppo", flags=flags), "ppo_tuned": run("ppo", flags=flags + PPO_TUNED_FOR_MARINES)}
    return run("causal-ppo") | {"beam_search": most_marines()} | ppo


TASKS = {
    "cartpole": (cartpole, 5),
    "lunarlander": (partial(lander, "LunarLander-v3"), 2),
    "lunarlander-continuous": (partial(lander, "LunarLanderContinuous-v3"), 2),
    "buildmarine": (buildmarine, 5),
}

if __name__ == "__main__":
    record_each_seed("causal_ppo", TASKS)
