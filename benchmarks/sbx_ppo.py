"""SBX's PPO on Gymnasium's CartPole: with RL Zoo's settings to solve it, and jax_ppo.py's for a steady speed.

python benchmarks/sbx_ppo.py solve|steady SEED     # beside_jax.py runs it
"""

import json
import sys
import time

from sbx import PPO
from stable_baselines3.common.env_util import make_vec_env
from tasks import TASKS, score

if __name__ == "__main__":
    seed, task = int(sys.argv[2]), TASKS["ppo-cartpole"]
    if sys.argv[1] == "solve":
        zoo = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98}
        model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs=8), learning_rate=1e-3, seed=seed, **zoo)
        mean_return = 0.0
        while mean_return < task.goal and model.num_timesteps < 100_000:
            model.learn(2560, reset_num_timesteps=False)
            mean_return = score(
                task, lambda obs: model.predict(obs, deterministic=True)[0], key=[seed, model.num_timesteps]
            )
        print(json.dumps({"steps": model.num_timesteps, "score": mean_return}))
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
