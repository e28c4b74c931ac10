"""SBX's PPO on Gymnasium's CartPole: with RL Zoo's settings to solve it, and jax_ppo.py's for a steady speed.

python benchmarks/sbx_ppo.py solve|steady SEED     # beside_jax.py runs it
"""

import json
import sys
import time
from typing import Any

import numpy as np
from sbx import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from tasks import TASKS, score

ZOO_STEPS, EVAL_EVERY, EPISODES = 100_000, 2560, 10


class UntilGoal(BaseCallback):
    """Evaluates as often as the other sides, on as many episodes, and ends training at the goal."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.task, self.mean_return = seed, TASKS["ppo-cartpole"], 0.0

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if steps and steps % EVAL_EVERY == 0:
            self.mean_return = score(self.task, self._act, key=[self.seed, steps], episodes=EPISODES)

    def _act(self, obs: np.ndarray) -> Any:
        return self.model.predict(obs, deterministic=True)[0]

    def _on_step(self) -> bool:
        return self.mean_return < self.task.goal


if __name__ == "__main__":
    seed = int(sys.argv[2])
    if sys.argv[1] == "solve":
        zoo = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98}
        zoo |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
        model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs=8), seed=seed, **zoo)
        until_goal = UntilGoal(seed)
        model.learn(ZOO_STEPS, callback=until_goal)
        print(json.dumps({"steps": model.num_timesteps, "score": until_goal.mean_return}))
    else:
        model = PPO(
            "MlpPolicy",
            make_vec_env("CartPole-v1", n_envs=16),
            n_steps=128,
            batch_size=256,
            n_epochs=4,
            seed=seed,
        )
        model.learn(4096)
        start = time.perf_counter()
        model.learn(40_960, reset_num_timesteps=False)
        print(json.dumps({"steps_per_second": 40_960 / (time.perf_counter() - start)}))
