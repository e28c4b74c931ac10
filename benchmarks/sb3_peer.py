"""Stable-Baselines3 on RL Zoo's published settings."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import TASKS, score

from whyrl.system.cpu import usable_cores

ZOO: dict[str, dict[str, Any]] = {
    "ppo-cartpole": {
        "budget": 100_000, "n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98,
        "gae_lambda": 0.8, "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
    },
    "ppo-pendulum": {
        "budget": 100_000, "n_envs": 4, "n_steps": 1024, "n_epochs": 10, "gamma": 0.9, "gae_lambda": 0.95,
        "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4,
    },
    "ppo-acrobot": {
        "budget": 1_000_000, "n_envs": 16, "normalize": True, "n_steps": 256, "n_epochs": 4, "gamma": 0.99,
        "gae_lambda": 0.94,
    },
    "ppo-lunarlander": {
        "budget": 1_000_000, "n_envs": 16, "n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
    "dqn-cartpole": {
        "budget": 50_000, "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000,
        "learning_starts": 1000, "gamma": 0.99, "target_update_interval": 10, "train_freq": 256,
        "gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    "dqn-mountaincar": {
        "budget": 120_000, "learning_rate": 4e-3, "batch_size": 128, "buffer_size": 10_000,
        "learning_starts": 1000, "gamma": 0.98, "target_update_interval": 600, "train_freq": 16,
        "gradient_steps": 8, "exploration_fraction": 0.2, "exploration_final_eps": 0.07,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    "sac-pendulum": {"budget": 20_000, "learning_rate": 1e-3},
    "sac-slow-pendulum": {"budget": 20_000, "learning_rate": 1e-3},
    # RL Zoo's million steps would take hours. No setting depends on the budget, so less understates the time.
    "sac-hopper": {"budget": 26_624, "learning_starts": 10_000},
}  # fmt: skip


def build(name: str, seed: int) -> PPO | DQN | SAC:
    """Return an untrained model for a task, with RL Zoo's settings."""
    task, settings = TASKS[name], dict(ZOO[name])
    del settings["budget"]
    envs: Any = make_vec_env(task.gymnasium_id, settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    algorithm = {"ppo": PPO, "dqn": DQN, "sac": SAC}[task.algorithm]
    return algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)


def best_thread_count(make_model: Callable[[], PPO | DQN | SAC]) -> int:
    """Return whichever is faster in a short run: one thread, or as many as there are cores."""

    def seconds(threads: int) -> float:
        torch.set_num_threads(threads)
        model = make_model()
        if isinstance(model, SAC):  # A few hundred of its updates are enough to time.
            model.learning_starts = 2300
        start = time.perf_counter()
        model.learn(2500)
        return time.perf_counter() - start

    if usable_cores() == 1:
        return 1
    # Twice each and in turn: the first run pays for lazy imports, and a machine's speed drifts.
    return min((1, usable_cores()) * 2, key=seconds)


def time_to_goal(name: str, seed: int, threads: int) -> dict[str, Any]:
    """Train until the task's goal or the end of the budget, and return the seconds and steps taken."""
    torch.set_num_threads(threads)
    callback = _StopAtGoal(name, seed)
    model = build(name, seed)
    model.learn(ZOO[name]["budget"], callback=callback)
    return {
        "seed": seed,
        "arrived": callback.arrived,
        "seconds": round(callback.seconds, 3),
        "steps": callback.scored_at,
        "threads": threads,
    }


class _StopAtGoal(BaseCallback):
    """Scores the policy between rollouts with the clock stopped, and ends training at the goal."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__()
        self.task, self.seed = TASKS[name], seed
        self.arrived, self.seconds, self.scored_at, self.started = False, 0.0, 0, 0.0

    def _on_training_start(self) -> None:
        self.started = time.perf_counter()

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self.scored_at >= self.task.score_every:
            self._score()

    def _on_training_end(self) -> None:
        if not self.arrived:
            self._score()

    def _on_step(self) -> bool:
        return not self.arrived

    def _score(self) -> None:
        self.seconds += time.perf_counter() - self.started
        self.scored_at = self.model.num_timesteps
        self.arrived = score(self.task, self._act, key=(self.seed, self.scored_at)) >= self.task.goal
        self.started = time.perf_counter()

    def _act(self, observations: np.ndarray) -> Any:
        normalizer = self.model.get_vec_normalize_env()
        inputs = normalizer.normalize_obs(observations) if normalizer else observations
        return self.model.predict(inputs, deterministic=True)[0]
