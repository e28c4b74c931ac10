"""Atari by the clock, beside Stable-Baselines3. Each task needs the whole machine, and trains in runs/.

python benchmarks/atari.py [TASK...]
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from peak_memory import train_and_weigh
from results_file import record
from tasks import FIRST_SEED

import whyrl
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.runs.tensor_files import read_arrays

MINUTES, GAMES, STICKY = 30, 30, 0.25
_WARM_STEPS, _TIMED_STEPS = 1000, 4000
_PACKED_GAMES = (
    "breakout",
    "pong",
    "qbert",
    "ms_pacman",
    "seaquest",
    "beam_rider",
    "space_invaders",
    "enduro",
)


def scores(agent: str | Path) -> dict[str, float]:
    """Return an agent's mean score without and with sticky actions."""
    return {
        name: whyrl.evaluate(agent, env_args={"sticky": sticky}, episodes=GAMES, seed=FIRST_SEED).mean_return
        for name, sticky in (("score", 0.0), ("sticky_score", STICKY))
    }


def ours(algorithm: str, game: str, seed: int, *flags: str, minutes: float = MINUTES) -> dict[str, Any]:
    """Train whyrl for `minutes`, and return its cost, its scores and its learning curve."""
    folder = Path(
        "runs", "-".join(["benchmark", algorithm, game, str(seed), *(f.partition("=")[2] for f in flags)])
    )
    figures = train_and_weigh(
        [algorithm, f"atari:{game}", f"--seed={seed}", f"--minutes={minutes}", *flags], folder
    )
    rows = [
        row for row in map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()) if "return" in row
    ]
    curve = {row["step"]: round(row["return"], 1) for row in rows[:: max(1, len(rows) // 10)] + rows[-1:]}
    return figures | scores(folder) | {"training_return": curve}


def theirs(algorithm: str, game: str, seed: int) -> dict[str, Any]:
    """Train Stable-Baselines3 for `MINUTES`, and return its steps and its scores."""
    import sb3_atari

    model = sb3_atari.train(algorithm, game, seed, MINUTES)
    score = partial(sb3_atari.score, model, game, episodes=GAMES, seed=seed + 1000)
    return {"steps": model.num_timesteps, "score": score(sticky=0.0), "sticky_score": score(sticky=STICKY)}


def nature_speed() -> dict[str, float]:
    """Return each side's steps per second with the Nature DQN settings, once learning has begun."""
    import sb3_atari
    import torch

    figures = {}
    with tempfile.TemporaryDirectory() as out:
        settings = {"preset": "nature", "learning_starts": _WARM_STEPS // 2, "buffer_size": 100_000}
        settings |= {"log_steps": _WARM_STEPS, "eval_episodes": 1, "env_args": {"patience": 500}}
        whyrl.train(
            "dqn",
            "atari:breakout",
            settings=settings,
            steps=_WARM_STEPS + _TIMED_STEPS,
            out=out,
            progress=False,
        )
        rows = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        seconds = [row["train_seconds"] for row in rows if "steps_per_second" in row]
        figures["whyrl"] = _TIMED_STEPS / (seconds[-1] - seconds[0])
    for threads in (1, 2):
        torch.set_num_threads(threads)
        model = sb3_atari.dqn("breakout", FIRST_SEED, learning_starts=_WARM_STEPS // 2).learn(_WARM_STEPS)
        began = time.perf_counter()
        model.learn(_TIMED_STEPS, reset_num_timesteps=False)
        figures[f"sb3, {threads} threads"] = _TIMED_STEPS / (time.perf_counter() - began)
    return {name: round(speed, 1) for name, speed in figures.items()}


def million() -> dict[str, float]:
    """Return the peak memory of a run that stores and saves a million transitions at 84x84."""
    with tempfile.TemporaryDirectory(dir=".") as out:
        flags = [
            "--preset=nature",
            "--steps=1010000",
            "--set=learning_starts=1009000",
            "--set=prioritized=true",
        ]
        flags += ["--set=num_envs=32", "--set=eval_every=1e9", "--set=eval_episodes=1", "--set=epsilon=1"]
        return train_and_weigh(["dqn", "atari:breakout", *flags], Path(out))


def frame_bytes(steps: int = 5000) -> dict[str, int]:
    """Return the bytes that the replay buffer takes for a frame of 84x84, in random play of each game."""
    figures = {}
    for game in _PACKED_GAMES:
        with tempfile.TemporaryDirectory() as out:
            settings = {"preset": "nature", "buffer_size": 2 * steps, "learning_starts": steps, "epsilon": 1}
            settings |= {"eval_episodes": 1, "env_args": {"patience": 500}}
            whyrl.train("dqn", f"atari:{game}", settings=settings, steps=steps, out=out, progress=False)
            arrays, _ = read_arrays(Path(out, "checkpoint.safetensors"))
        figures[game] = sum(rows.nbytes for name, rows in arrays.items() if "/pages/" in name) // steps
    return figures


def replay_share() -> dict[str, float]:
    """Return the percentage of training time that is spent on sampling and on updating priorities."""
    spent = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments, **named)
            spent.append(time.perf_counter() - began)
            return result

        return call

    figures = {}
    runs = {"default": ({}, 60_000), "labml": ({"preset": "labml", "learning_starts": 1000}, 5000)}
    with patch.multiple(
        ReplayBuffer, sample=timed(ReplayBuffer.sample), reprioritize=timed(ReplayBuffer.update_priorities)
    ):
        for name, (settings, steps) in runs.items():
            spent.clear()
            with tempfile.TemporaryDirectory() as out:
                brief = settings | {"eval_episodes": 1, "env_args": {"patience": 500}}
                run = whyrl.train(
                    "dqn", "atari:breakout", settings=brief, steps=steps, out=out, progress=False
                )
            figures[name] = round(100 * sum(spent) / run.train_seconds, 1)
    return figures


TASKS: dict[str, Callable[[], Any]] = {
    **{f"breakout/{seed}": partial(ours, "dqn", "breakout", seed) for seed in (FIRST_SEED, FIRST_SEED + 1)},
    "pong": partial(ours, "dqn", "pong", FIRST_SEED),
    **{f"sb3-{name}": partial(theirs, name, "breakout", FIRST_SEED) for name in ("dqn", "ppo")},
    "ppo": partial(ours, "ppo", "breakout", FIRST_SEED, minutes=10),
    "labml": partial(ours, "dqn", "breakout", FIRST_SEED, "--preset=labml", minutes=20),
    "nature-speed": nature_speed,
    "million": million,
    "frame-bytes": frame_bytes,
    "replay-share": replay_share,
    "zoo": partial(scores, "zoo:breakout"),
}

if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        record("atari", task, TASKS[task](), peers=("ale-py", "stable-baselines3"))
