"""Trains IQL on the logs of half-trained agents, beside d3rlpy's IQL with the same time on one core.

python benchmarks/offline_peer.py [lander|hopper|lander-tenth|hopper-tenth|lander-d3rlpy|hopper-d3rlpy]...

d3rlpy pins an older Gymnasium than it needs, so install it with --no-deps.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from results_file import record_each_seed

import whyrl

# The environment, and the return at which its agent stops training.
TASKS = {"lander": ("LunarLanderContinuous-v3", 100), "hopper": ("Hopper-v5", 1000)}
ROWS, NOISE, MINUTES, EPISODES = 200_000, 0.2, 10, 100
LOGS = Path(tempfile.gettempdir(), "whyrl-benchmark-logs")  # so that both sides read the same file


def log_of(task: str, seed: int) -> Path:
    """Return the log of a SAC agent that was stopped half-way."""
    (env, goal), path = TASKS[task], LOGS / f"{task}-{seed}.parquet"
    if not path.exists():
        settings = {"eval_every": 2000, "workers": 0, "threads": 1, "baseline_steps": 0, "final_episodes": 10}
        with tempfile.TemporaryDirectory() as folder:
            run = whyrl.train(
                "sac", env, seed=seed, stop_at_return=goal, settings=settings, out=folder, progress=False
            )
            whyrl.record(run, steps=ROWS, noise=NOISE, seed=seed, out=path)
    return path


def figures(task: str, log: Path, player: Any, steps: int) -> dict[str, Any]:
    """Return a player's score in the environment, beside the log's own."""
    score = whyrl.evaluate(player, TASKS[task][0], episodes=EPISODES, seed=1000)
    logged = pd.read_parquet(log).groupby("episode").reward.sum()[:-1].mean()
    rounded = {"score": score.mean_return, "standard_error": score.standard_error, "logged": logged}
    return {key: round(value, 1) for key, value in rounded.items()} | {"gradient_steps": steps}


def by_whyrl(task: str, minutes: float, seed: int) -> dict[str, Any]:
    """Return the figures of whyrl's last policy, with its defaults."""
    log = log_of(task, seed)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = whyrl.train(
            "iql", data=log, minutes=minutes, seed=seed, settings={"threads": 1}, out=folder, progress=False
        )
        timing = {"wall_seconds": round(time.perf_counter() - start), "verdict": run.estimate["verdict"]}
        return figures(task, log, run, run.steps) | timing


def by_d3rlpy(task: str, seed: int) -> dict[str, Any]:
    """Return the figures of d3rlpy's last policy, with the settings of its reproduction script."""
    import d3rlpy

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    log = log_of(task, seed)
    frame = pd.read_parquet(log)
    state = [name.removeprefix("next_") for name in frame if name.startswith("next_")]
    dataset = d3rlpy.dataset.MDPDataset(
        frame[state].to_numpy(np.float32),
        frame.filter(regex="^action").to_numpy(np.float32),
        *(frame[name].to_numpy(np.float32) for name in ("reward", "terminated", "truncated")),
    )

    def fit(steps: int, callback: Callable[..., None] | None = None) -> Any:
        schedule = d3rlpy.optimizers.CosineAnnealingLRFactory(steps)
        iql = d3rlpy.algos.IQLConfig(
            actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=schedule),
            weight_temp=3.0,
            expectile=0.7,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        ).create()
        logger = d3rlpy.logging.NoopAdapterFactory()
        iql.fit(dataset, steps, steps, logger_adapter=logger, show_progress=False, callback=callback)
        return iql

    # Its cosine schedule needs the number of steps that fit in the time.
    times: list[float] = []
    fit(1000, lambda *_: times.append(time.perf_counter()))
    steps, start = int(60 * MINUTES / np.diff(times[200:]).mean()), time.perf_counter()
    iql = fit(steps)
    seconds = round(time.perf_counter() - start)

    def player(observation: np.ndarray) -> np.ndarray:
        return iql.predict(observation[None].astype(np.float32))[0]

    return figures(task, log, player, steps) | {"wall_seconds": seconds}


if __name__ == "__main__":
    runs = {task: (partial(by_whyrl, task, MINUTES), 1) for task in TASKS}
    runs |= {f"{task}-tenth": (partial(by_whyrl, task, MINUTES / 10), 1) for task in TASKS}
    runs |= {f"{task}-d3rlpy": (partial(by_d3rlpy, task), 1) for task in TASKS}
    record_each_seed("offline_peer", runs, peers=("d3rlpy",))
