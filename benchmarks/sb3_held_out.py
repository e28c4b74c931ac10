"""Stable-Baselines3 on the environments of auto.py, with RL Zoo's settings, for the same minutes."""

import copy
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from held_out import HELD_OUT
from sb3_peer import best_thread_count
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

EVALUATIONS, EVAL_EPISODES, FINAL_EPISODES = 10, 10, 100
_MUJOCO = {"learning_starts": 10_000}
# RL Zoo has parking only for TQC, and DoorKey only at 5x5. It has no inventory task, which gets the defaults.
ZOO: dict[str, dict[str, Any]] = {
    "mountaincar": {
        "buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32,
        "gamma": 0.9999, "tau": 0.01, "learning_starts": 0, "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64], "use_expln": True},
    },
    "inventory": {"algorithm": PPO, "normalize": True},
    "doorkey": {"algorithm": PPO, "normalize": True, "n_envs": 8, "n_steps": 128, "learning_rate": 2.5e-4},
    "hopper": _MUJOCO,
    "walker": _MUJOCO,
    "cheetah": _MUJOCO,
    "bipedal": {
        "learning_rate": 7.3e-4, "buffer_size": 300_000, "gamma": 0.98, "tau": 0.02, "train_freq": 64,
        "gradient_steps": 64, "learning_starts": 10_000, "use_sde": True,
        "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300], "use_expln": True},
    },
    "parking": {
        "batch_size": 512, "gamma": 0.98, "learning_rate": 1.5e-3, "learning_starts": 500,
        "replay_buffer_class": HerReplayBuffer, "policy_kwargs": {"net_arch": [512, 512, 512]},
        "replay_buffer_kwargs": {"goal_selection_strategy": "episode"},
    },
}  # fmt: skip


def make_env(name: str) -> gymnasium.Env:
    """Return a task's environment, in the wrapper that RL Zoo gives it."""
    env = gymnasium.make(HELD_OUT[name][0], disable_env_checker=True)
    if name == "doorkey":
        from minigrid.wrappers import FlatObsWrapper

        return FlatObsWrapper(env)
    return env


def build(name: str, seed: int) -> PPO | SAC:
    """Return an untrained model for a task."""
    settings = dict(ZOO[name])
    algorithm = settings.pop("algorithm", SAC)
    envs: Any = make_vec_env(partial(make_env, name), settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs)
    policy = "MultiInputPolicy" if isinstance(envs.observation_space, gymnasium.spaces.Dict) else "MlpPolicy"
    return algorithm(policy, envs, seed=seed, device="cpu", **settings)


def train_and_score(name: str, seed: int) -> dict[str, Any]:
    """Train for the task's minutes, evaluations included, and score the best policy on fresh episodes."""
    threads = best_thread_count(partial(build, name, 0))
    torch.set_num_threads(threads)
    model, callback = build(name, seed), _KeepBest(name, seed)
    model.learn(10**9, callback=callback)
    model.policy.load_state_dict(callback.weights)
    success_rate, score = _play(
        model, callback.normalizer, name, range(seed * 1000, seed * 1000 + FINAL_EPISODES)
    )
    return {"steps": model.num_timesteps, "score": score, "success_rate": success_rate, "threads": threads}


def _play(model: PPO | SAC, normalizer: Any, name: str, seeds: range) -> tuple[float, float]:
    """Return the success rate and the mean return of the deterministic policy."""
    env, results = make_env(name), []
    for seed in seeds:
        (observation, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            inputs = normalizer.normalize_obs(observation) if normalizer else observation
            observation, reward, *endings, info = env.step(model.predict(inputs, deterministic=True)[0])
            total, done = total + float(reward), any(endings)
        results.append((bool(info.get("is_success")), total))
    success_rate, mean_return = np.mean(results, axis=0).round(3).tolist()
    return success_rate, mean_return


class _KeepBest(BaseCallback):
    """Evaluates at even times, as whyrl does, keeps the best weights, and ends training when time is up."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__()
        self.name, self.seed, self.interval = name, seed, 60 * HELD_OUT[name][1] / EVALUATIONS
        self.started, self.evaluations, self.best = time.perf_counter(), 0, (-1.0, 0.0)

    def _on_step(self) -> bool:
        due = int((time.perf_counter() - self.started) / self.interval)
        if due > self.evaluations:
            self.evaluations, normalizer = due, self.model.get_vec_normalize_env()
            result = _play(self.model, normalizer, self.name, range(self.seed, self.seed + EVAL_EPISODES))
            if result >= self.best:
                self.best, self.weights = result, copy.deepcopy(self.model.policy.state_dict())
                self.normalizer = copy.deepcopy(normalizer)
        return self.evaluations < EVALUATIONS
