"""whyrl's side of time_to_score.py and preset_scores.py."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tasks import Task, score
from whyrl_runs import metric_rows, policies_to_score

import whyrl


def time_to_goal(task: Task, env: str, seed: int) -> dict[str, Any]:
    """Return the seconds and steps to the first policy that reaches the goal.

    The whole preset is run, and keeps a policy as often as the peer is scored.
    """
    evaluation = {"eval_every": task.score_every, "eval_episodes": 1, "kept_policies": 10**9}
    with tempfile.TemporaryDirectory() as folder:
        run = whyrl.train(
            task.algorithm, env, seed=seed, steps=task.steps, settings=evaluation, out=folder, progress=False
        )
        for row in metric_rows(run.path, "eval_return"):
            policy = run.path / f"policies/step-{row['step']:010d}.safetensors"
            if arrived := score(task, _load_batch_policy(policy), key=(seed, row["step"])) >= task.goal:
                break
    return {"seed": seed, "arrived": arrived, "seconds": round(row["train_seconds"], 3), "steps": row["step"]}


def final_scores(task: Task, seed: int) -> dict[str, Any]:
    """Run the preset unchanged, and score both the policy that `whyrl.load` returns and the last one."""
    with tempfile.TemporaryDirectory() as folder:
        run = whyrl.train(task.algorithm, task.whyrl_env, seed=seed, out=folder, progress=False)
        policies = policies_to_score(run.path)
        scores = {
            name: round(score(task, _load_batch_policy(path), key=(seed,)), 1)
            for name, path in policies.items()
        }
    return {"seed": seed, "steps": run.steps, "seconds": round(run.train_seconds, 2), **scores}


def _load_batch_policy(policy: Path) -> Callable[[np.ndarray], list[Any]]:
    agent = whyrl.load(policy)
    return lambda observations: [agent.act(observation) for observation in observations]
