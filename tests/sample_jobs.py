"""Small jobs, and functions that turn one into the arguments of `whyrl experiment`."""

import json
import os
from pathlib import Path

import pytest
from helpers import TINY, cli_json

posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals or a POSIX shell.")

GRID_JOB = TINY["ppo"] | {
    "algorithm": "ppo",
    "env": "cartpole",
    "steps": 128,
    "seeds": [1, 2],
    "grid": {"learning_rate": [1e-3, 1e-2]},
}
# Its runs last long enough to be interrupted, and save often.
LONG_JOB = GRID_JOB | {"steps": 6000, "checkpoint_seconds": 0.05, "eval_every": 10**6, "grid": {}}

KAESVE_MODEL_CONFIG = {
    "name": "tiny",
    "algorithm": "MUZERO",
    "architecture": "Gym",
    "net_args": {"size_dense": 8, "latent_depth": 4, "batch_size": 8},
    "args": {
        "num_selfplay_iterations": 4,
        "num_episodes": 4,
        "num_gradient_steps": 2,
        "pitting": True,
        "max_episode_moves": 9,
        "num_MCTS_sims": 3,
        "pitting_trials": 1,
        "checkpoint": "models",
    },
}


def write_job(data, name="job.json"):
    """Write a job file, and return the arguments that run it in the folder `out`."""
    Path(name).write_text(json.dumps(data))
    return ["experiment", "-c", name, "--out", "out"]


def planned_runs(data, *flags):
    """Return the runs that `--dry-run` lists for a job."""
    return cli_json(*write_job(data), "--dry-run", *flags)["runs"]
