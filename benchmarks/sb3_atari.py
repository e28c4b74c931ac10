"""Stable-Baselines3 on Atari with RL Zoo's settings, its schedules following the clock."""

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
_ZOO_STEPS, _ZOO_START = 10_000_000, 100_000
_STEPS_FOR_A_MINUTE = 6000  # about what its DQN does on two cores


class _Until(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds, self.began = seconds, time.perf_counter()

    @property
    def share(self) -> float:
        return min(1.0, (time.perf_counter() - self.began) / self.seconds)

    def _on_step(self) -> bool:
        return self.share < 1


def games(game: str, n_envs: int, seed: int, *, sticky: float = 0.0, **wrapper: Any) -> VecFrameStack:
    """Return Atari environments with the standard wrappers and four stacked frames."""
    name, arguments = f"{game.title()}NoFrameskip-v4", {"repeat_action_probability": sticky}
    return VecFrameStack(make_atari_env(name, n_envs, seed, env_kwargs=arguments, wrapper_kwargs=wrapper), 4)


def dqn(game: str, seed: int, *, learning_starts: int) -> DQN:
    """Return a DQN with RL Zoo's Atari settings."""
    settings = {
        "buffer_size": 100_000,
        "learning_rate": 1e-4,
        "batch_size": 32,
        "target_update_interval": 1000,
    }
    settings |= {"train_freq": 4, "gradient_steps": 1, "learning_starts": learning_starts}
    return DQN("CnnPolicy", games(game, 1, seed), seed=seed, device="cpu", **settings)


def train(algorithm: str, game: str, seed: int, minutes: float) -> DQN | PPO:
    """Train for `minutes`, and return the model."""
    clock = _Until(60 * minutes)
    model: DQN | PPO
    if algorithm == "dqn":
        model = dqn(game, seed, learning_starts=int(_STEPS_FOR_A_MINUTE * minutes * _ZOO_START / _ZOO_STEPS))
        model.exploration_schedule = lambda _: max(0.01, 1 - 0.99 * clock.share / 0.1)
    else:
        settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "vf_coef": 0.5, "ent_coef": 0.01}
        settings |= {"learning_rate": lambda _: 2.5e-4 * (1 - clock.share)}
        settings |= {"clip_range": lambda _: 0.1 * (1 - clock.share)}
        model = PPO("CnnPolicy", games(game, 8, seed), seed=seed, device="cpu", **settings)
    clock.began = time.perf_counter()
    return model.learn(_ZOO_STEPS, callback=clock)


def score(model: DQN | PPO, game: str, *, episodes: int, seed: int, sticky: float) -> float:
    """Return the mean score of whole games. Actions are not deterministic, as in RL Zoo on Atari."""
    env, returns = games(game, 1, seed, sticky=sticky), []
    obs = env.reset()
    while len(returns) < episodes:
        obs, _, _, infos = env.step(model.predict(obs, deterministic=False)[0])
        returns += [info["episode"]["r"] for info in infos if "episode" in info]
    return float(np.mean(returns))
