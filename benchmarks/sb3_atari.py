"""Stable-Baselines3 on Atari with RL Zoo's settings, and schedules that follow wall time instead of steps."""

import time
from typing import Any

import ale_py
import gymnasium
import numpy as np
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

gymnasium.register_envs(ale_py)
_ZOO_STEPS, _ZOO_LEARNING_STARTS = 10_000_000, 100_000
_STEPS_PER_MINUTE = 6000  # about what its DQN does on two cores


class _TimeLimit(BaseCallback):
    """Ends training after `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.start = seconds, time.perf_counter()

    @property
    def fraction_elapsed(self) -> float:
        return min(1.0, (time.perf_counter() - self.start) / self.seconds)

    def _on_step(self) -> bool:
        return self.fraction_elapsed < 1


def make_envs(
    game: str, n_envs: int, seed: int, *, sticky: float = 0.0, **wrapper_kwargs: Any
) -> VecFrameStack:
    """Return Atari environments with the standard wrappers and four stacked frames."""
    name, env_kwargs = f"{game.title()}NoFrameskip-v4", {"repeat_action_probability": sticky}
    return VecFrameStack(
        make_atari_env(name, n_envs, seed, env_kwargs=env_kwargs, wrapper_kwargs=wrapper_kwargs), 4
    )


def dqn(game: str, seed: int, *, learning_starts: int) -> DQN:
    """Return a DQN with RL Zoo's Atari settings."""
    settings = {
        "buffer_size": 100_000,
        "learning_rate": 1e-4,
        "batch_size": 32,
        "target_update_interval": 1000,
    }
    settings |= {"train_freq": 4, "gradient_steps": 1, "learning_starts": learning_starts}
    return DQN("CnnPolicy", make_envs(game, 1, seed), seed=seed, device="cpu", **settings)


def train(algorithm: str, game: str, seed: int, minutes: float) -> DQN | PPO:
    """Train for `minutes`, and return the model."""
    timer = _TimeLimit(60 * minutes)
    model: DQN | PPO
    if algorithm == "dqn":
        model = dqn(
            game, seed, learning_starts=int(_STEPS_PER_MINUTE * minutes * _ZOO_LEARNING_STARTS / _ZOO_STEPS)
        )
        model.exploration_schedule = lambda _: max(0.01, 1 - 0.99 * timer.fraction_elapsed / 0.1)
    else:
        settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "vf_coef": 0.5, "ent_coef": 0.01}
        settings |= {"learning_rate": lambda _: 2.5e-4 * (1 - timer.fraction_elapsed)}
        settings |= {"clip_range": lambda _: 0.1 * (1 - timer.fraction_elapsed)}
        model = PPO("CnnPolicy", make_envs(game, 8, seed), seed=seed, device="cpu", **settings)
    timer.start = time.perf_counter()
    return model.learn(_ZOO_STEPS, callback=timer)


def score(model: DQN | PPO, game: str, *, episodes: int, seed: int, sticky: float) -> float:
    """Return the mean score of whole games. Actions are not deterministic, as in RL Zoo on Atari."""
    env, returns = make_envs(game, 1, seed, sticky=sticky), []
    obs = env.reset()
    while len(returns) < episodes:
        obs, _, _, infos = env.step(model.predict(obs, deterministic=False)[0])
        returns += [info["episode"]["r"] for info in infos if "episode" in info]
    return float(np.mean(returns))
