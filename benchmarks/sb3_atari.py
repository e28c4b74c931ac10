"""Stable-Baselines3 on whyrl's Atari environment, with RL Zoo's settings and schedules over wall time."""

import time
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from whyrl.envs.atari.protocol import AtariProtocol
from whyrl.envs.atari.vec_env import AtariVecEnv
from whyrl.envs.vector.frame_stack import VecFrameStack
from whyrl.system.cpu import usable_cores

_SHAPE = (4, 84, 84)
_ZOO_STEPS, _ZOO_LEARNING_STARTS = 10_000_000, 100_000
_STEPS_PER_MINUTE = 6000  # about what its DQN does on two cores


class Games(VecEnv):
    """whyrl's emulators, with clipped rewards and lost lives that end an episode, as in RL Zoo."""

    def __init__(self, game: str, num_envs: int, seed: int, sticky: float) -> None:
        protocol, self._seed = AtariProtocol(sticky=sticky), seed
        limit, threads = protocol.max_episode_steps, usable_cores()
        self.env = VecFrameStack(
            AtariVecEnv(game, protocol, limit=limit, num_envs=num_envs, threads=threads), 4
        )
        actions = spaces.Discrete(self.env.reset(seed).legal.shape[1])
        super().__init__(num_envs, spaces.Box(0, 255, _SHAPE, np.uint8), actions)

    def reset(self) -> np.ndarray:
        """Start new games, and return their observations."""
        return self.env.reset(self._seed).obs.reshape(-1, *_SHAPE)

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> Any:
        """Return the observations, rewards, ends and infos of a step."""
        step = self.env.step(self._actions[:, None])
        done = step.terminated | step.truncated | step.lost_life
        infos = [
            {"terminal_observation": obs.reshape(_SHAPE), "TimeLimit.truncated": truncated} if ended else {}
            for obs, truncated, ended in zip(step.final_obs, step.truncated, done, strict=True)
        ]
        return step.obs.reshape(-1, *_SHAPE), np.sign(step.reward).astype(np.float32), done, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[None]:
        """Return None for each game, which is asked only for its render mode."""
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """Return False for each game."""
        return [False] * self.num_envs

    def close(self) -> None:
        """Close the emulators."""
        self.env.close()

    set_attr = env_method = None  # Training calls neither.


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


def dqn(game: str, seed: int, sticky: float, *, learning_starts: int) -> DQN:
    """Return a DQN with RL Zoo's Atari settings."""
    settings = {"buffer_size": 100_000, "learning_rate": 1e-4, "batch_size": 32, "train_freq": 4}
    settings |= {"target_update_interval": 1000, "gradient_steps": 1, "learning_starts": learning_starts}
    return DQN("CnnPolicy", Games(game, 1, seed, sticky), seed=seed, device="cpu", **settings)


def train(algorithm: str, game: str, seed: int, sticky: float, minutes: float) -> DQN | PPO:
    """Train for `minutes`, and return the model."""
    timer = _TimeLimit(60 * minutes)
    model: DQN | PPO
    if algorithm == "dqn":
        learning_starts = int(_STEPS_PER_MINUTE * minutes * _ZOO_LEARNING_STARTS / _ZOO_STEPS)
        model = dqn(game, seed, sticky, learning_starts=learning_starts)
        model.exploration_schedule = lambda _: max(0.01, 1 - 0.99 * timer.fraction_elapsed / 0.1)
    else:
        settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "vf_coef": 0.5, "ent_coef": 0.01}
        settings |= {"learning_rate": lambda _: 2.5e-4 * (1 - timer.fraction_elapsed)}
        settings |= {"clip_range": lambda _: 0.1 * (1 - timer.fraction_elapsed)}
        model = PPO("CnnPolicy", Games(game, 8, seed, sticky), seed=seed, device="cpu", **settings)
    timer.start = time.perf_counter()
    return model.learn(_ZOO_STEPS, callback=timer)


def returns(model: DQN | PPO, game: str, *, episodes: int, seed: int, sticky: float) -> np.ndarray:
    """Return the scores of whole games. Actions are not deterministic, as in RL Zoo on Atari."""
    env = Games(game, episodes, seed, sticky).env
    obs, totals, is_running = env.reset(seed).obs, np.zeros(episodes), np.ones(episodes, bool)
    while is_running.any():
        step = env.step(model.predict(obs.reshape(-1, *_SHAPE), deterministic=False)[0][:, None])
        totals += is_running * step.reward
        obs, is_running = step.obs, is_running & ~(step.terminated | step.truncated)
    return totals
