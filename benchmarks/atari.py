"""Atari for a fixed wall time, beside Stable-Baselines3. A task trains in runs/.

python benchmarks/atari.py [TASK...]

A run records how many cores it could use. The held-out games were run under `taskset`, with one core each.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from results_file import record
from scipy import stats
from tasks import FIRST_SEED, report_seeds
from whyrl_runs import measure_training, metric_rows, policies_to_score

import whyrl
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.envs.atari.protocol import AtariProtocol
from whyrl.envs.atari.vec_env import AtariVecEnv
from whyrl.runs.tensor_files import read_arrays
from whyrl.system.cpu import usable_cores

STICKY = 0.25
EPISODES, FEW_EPISODES = 100, 30
HELD_OUT_GAMES = ("pong", "seaquest", "qbert")
_NO_CLOSING_SCORES = ("--set=final_episodes=1", "--set=baseline_steps=0")
_WARM_UP_STEPS, _TIMED_STEPS = 1000, 4000
_FRAME_SIZE_GAMES = (
    "breakout",
    "pong",
    "qbert",
    "ms_pacman",
    "seaquest",
    "beam_rider",
    "space_invaders",
    "enduro",
)


def score(agent: str | Path, episodes: int) -> dict[str, float]:
    """Return the mean and the standard error of an agent's score in fresh games."""
    result = whyrl.evaluate(agent, env_args={"sticky": STICKY}, episodes=episodes, seed=FIRST_SEED)
    return {"mean": round(result.mean_return, 1), "standard_error": round(result.standard_error, 1)}


def train_whyrl(
    algorithm: str, game: str, seed: int, *flags: str, minutes: float, episodes: int = FEW_EPISODES
) -> dict[str, Any]:
    """Train whyrl for `minutes`, and return its cost, its learning curve and its scores.

    `score` is of the policy that `whyrl.load` returns. The peer is compared with `last_policy_score`.
    """
    name = "-".join(["benchmark", algorithm, game, str(seed), *(flag.partition("=")[2] for flag in flags)])
    folder = Path("runs", name)
    arguments = [algorithm, f"atari:{game}", f"--seed={seed}", f"--minutes={minutes}", *flags]
    figures = measure_training([*arguments, f"--env-arg=sticky={STICKY}", *_NO_CLOSING_SCORES], folder)
    rows = list(metric_rows(folder, "return"))
    curve = {row["step"]: round(row["return"], 1) for row in rows[:: max(1, len(rows) // 10)] + rows[-1:]}
    evaluations = [row["eval_return"] for row in metric_rows(folder, "eval_return")]
    policies = policies_to_score(folder)
    last = score(policies["last_policy_score"], episodes)
    best = last if evaluations[-1] > max(evaluations[:-1], default=-math.inf) else score(folder, episodes)
    return figures | {"cores": usable_cores(), "score": best, "last_policy_score": last, "curve": curve}


def train_sb3(algorithm: str, game: str, seed: int, *, minutes: float) -> dict[str, Any]:
    """Train Stable-Baselines3 for `minutes`, and return its steps and the score of its last policy."""
    import sb3_atari

    model = sb3_atari.train(algorithm, game, seed, STICKY, minutes)
    returns = sb3_atari.returns(model, game, episodes=FEW_EPISODES, seed=seed + 1000, sticky=STICKY)
    last = {"mean": round(returns.mean(), 1), "standard_error": round(stats.sem(returns), 1)}
    return {"steps": model.num_timesteps, "cores": usable_cores(), "last_policy_score": last}


def emulator_speed(steps: int = 150) -> dict[str, int]:
    """Return the steps per second of the preset's 64 emulators alone, in random play."""
    figures, rng = {}, np.random.default_rng(FIRST_SEED)
    for game in ("breakout", *HELD_OUT_GAMES):
        protocol = AtariProtocol(size=63, sticky=STICKY)
        env = AtariVecEnv(
            game, protocol, limit=protocol.max_episode_steps, num_envs=64, threads=usable_cores()
        )
        num_actions, start = env.reset(FIRST_SEED).legal.shape[1], time.perf_counter()
        for _ in range(steps):
            env.step(rng.integers(num_actions, size=(64, 1)))
        figures[game] = round(64 * steps / (time.perf_counter() - start))
    return figures


@contextmanager
def short_run(game: str, steps: int, settings: dict[str, Any]) -> Iterator[whyrl.Run]:
    """Train DQN with as little evaluation as possible, and yield the run, whose folder is temporary."""
    settings = settings | {"eval_episodes": 1, "env_args": {"patience": 500}}
    with tempfile.TemporaryDirectory() as out:
        yield whyrl.train("dqn", f"atari:{game}", settings=settings, steps=steps, out=out, progress=False)


def nature_speed() -> dict[str, float]:
    """Return each side's steps per second with the Nature DQN settings, once learning has begun."""
    import sb3_atari
    import torch

    settings = {"preset": "nature", "learning_starts": _WARM_UP_STEPS // 2, "buffer_size": 100_000}
    with short_run(
        "breakout", _WARM_UP_STEPS + _TIMED_STEPS, settings | {"log_steps": _WARM_UP_STEPS}
    ) as run:
        seconds = [row["train_seconds"] for row in metric_rows(run.path, "steps_per_second")]
    figures = {"whyrl": _TIMED_STEPS / (seconds[-1] - seconds[0])}
    for threads in (1, 2):
        torch.set_num_threads(threads)
        model = sb3_atari.dqn("breakout", FIRST_SEED, 0.0, learning_starts=_WARM_UP_STEPS // 2).learn(
            _WARM_UP_STEPS
        )
        start = time.perf_counter()
        model.learn(_TIMED_STEPS, reset_num_timesteps=False)
        figures[f"sb3, {threads} threads"] = _TIMED_STEPS / (time.perf_counter() - start)
    return {name: round(speed, 1) for name, speed in figures.items()}


def million_transitions() -> dict[str, float]:
    """Return the peak memory of a run that stores and saves a million transitions at 84x84."""
    with tempfile.TemporaryDirectory(dir=".") as out:
        flags = [
            "--preset=nature",
            "--steps=1010000",
            "--set=learning_starts=1009000",
            "--set=prioritized=true",
        ]
        flags += ["--set=num_envs=32", "--set=eval_every=1e9", "--set=eval_episodes=1", "--set=epsilon=1"]
        return measure_training(["dqn", "atari:breakout", *flags], Path(out))


def frame_bytes(steps: int = 5000) -> dict[str, int]:
    """Return the bytes that the replay buffer takes for a frame of 84x84, in random play of each game."""
    figures = {}
    settings = {"preset": "nature", "buffer_size": 2 * steps, "learning_starts": steps, "epsilon": 1}
    for game in _FRAME_SIZE_GAMES:
        with short_run(game, steps, settings) as run:
            arrays, _ = read_arrays(run.path / "checkpoint.safetensors")
        figures[game] = sum(rows.nbytes for name, rows in arrays.items() if "/pages/" in name) // steps
    return figures


def replay_share() -> dict[str, float]:
    """Return the percentage of training time that is spent on sampling and on updating priorities."""
    spent = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = method(*args, **kwargs)
            spent.append(time.perf_counter() - start)
            return result

        return call

    figures = {}
    runs = {"default": ({}, 60_000), "labml": ({"preset": "labml", "learning_starts": 1000}, 5000)}
    with patch.multiple(
        ReplayBuffer,
        sample=timed(ReplayBuffer.sample),
        update_priorities=timed(ReplayBuffer.update_priorities),
    ):
        for name, (settings, steps) in runs.items():
            spent.clear()
            with short_run("breakout", steps, settings) as run:
                figures[name] = round(100 * sum(spent) / run.train_seconds, 1)
    return figures


TASKS: dict[str, Callable[[], Any]] = {
    **{
        f"breakout/{seed}": partial(train_whyrl, "dqn", "breakout", seed, minutes=30, episodes=EPISODES)
        for seed in report_seeds(2)
    },
    **{game: partial(train_whyrl, "dqn", game, FIRST_SEED, minutes=15) for game in HELD_OUT_GAMES},
    **{
        f"{game}/sb3-{name}": partial(train_sb3, name, game, FIRST_SEED, minutes=15)
        for game in HELD_OUT_GAMES
        for name in ("dqn", "ppo")
    },
    "ppo": partial(train_whyrl, "ppo", "breakout", FIRST_SEED, minutes=10),
    "labml": partial(train_whyrl, "dqn", "breakout", FIRST_SEED, "--preset=labml", minutes=20),
    "emulator-speed": emulator_speed,
    "nature-speed": nature_speed,
    "million-transitions": million_transitions,
    "frame-bytes": frame_bytes,
    "replay-share": replay_share,
    "zoo": partial(score, "zoo:breakout", EPISODES),
}

if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        record("atari", task, TASKS[task](), peers=("ale-py", "stable-baselines3"))
