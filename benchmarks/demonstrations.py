"""The steps that SAC needs to land the lunar lander, alone and from a mediocre controller's demonstration.

python benchmarks/demonstrations.py [controller|alone|demonstrated]...
"""

import tempfile
from functools import partial
from typing import Any

import numpy as np
from results_file import record_each_seed
from whyrl_runs import metric_rows

import whyrl

ENV, GOAL, MAX_STEPS = "LunarLanderContinuous-v3", 200, 300_000
SETTINGS = {
    "eval_every": 2000,
    "eval_episodes": 100,
    "final_episodes": 100,
    "baseline_steps": 0,
    "workers": 0,
}


def controller(observation: np.ndarray) -> np.ndarray:
    """Stay upright and brake the fall. It does not steer for the pad, and it often crashes."""
    _, y, x_speed, y_speed, angle, angular_speed = observation[:6]
    main = -6 * (y_speed + 0.1 + 0.3 * y)
    side = 4 * (angle - np.clip(0.2 * x_speed, -0.3, 0.3)) + 3 * angular_speed
    return np.clip([main, side], -1, 1)


def score_controller(seed: int) -> dict[str, Any]:
    """Return the controller's own score."""
    return {"score": round(whyrl.evaluate(controller, env=ENV, episodes=100, seed=seed).mean_return, 1)}


def steps_to_goal(seed: int, *, is_demonstrated: bool) -> dict[str, Any]:
    """Train until an evaluation reaches the goal, and return the steps, the demonstration's included."""
    with tempfile.TemporaryDirectory() as folder:
        run = whyrl.train(
            "sac",
            ENV,
            demonstrations=controller if is_demonstrated else None,
            settings=SETTINGS,
            steps=MAX_STEPS,
            stop_at_return=GOAL,
            seed=seed,
            out=folder,
            progress=False,
        )
        evaluations = [round(row["eval_return"]) for row in metric_rows(run.path, "eval_return")]
    return {
        "steps": run.steps + (run.demonstration_steps or 0),
        "reached_goal": run.steps < MAX_STEPS,
        "score": round(run.mean_return or 0, 1),
        "evaluations": evaluations,
    }


TASKS = {
    "controller": (score_controller, 3),
    "alone": (partial(steps_to_goal, is_demonstrated=False), 7),
    "demonstrated": (partial(steps_to_goal, is_demonstrated=True), 7),
}

if __name__ == "__main__":
    record_each_seed("demonstrations", TASKS, peers=("box2d",))
