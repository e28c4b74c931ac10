"""Steps a second of compiled CartPole, 64 copies, with a 64x64 policy and no learning.

It times what training does between updates: normalise, run the network, sample, step, and store.
"""

import time
from statistics import median

from results_file import record
from tasks import FIRST_SEED

from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.rollout.collector import Collector
from whyrl.training.run_setup import merge_user_settings, resolve_setup

STEPS = 5_000_000


def speed(seed: int) -> int:
    """Return the environment steps per second of collecting rollouts."""
    chosen = {"env": "cartpole", "num_envs": 64, "hidden": [64, 64], "activation": "tanh", "seed": seed}
    setup = resolve_setup(merge_user_settings([], chosen | {"normalize_observations": True}))
    agent = setup.algorithm.make_agent(setup.env_spaces, setup.settings)
    env = make_vec_env(setup.env_factory, setup.env_spaces, setup.settings, num_envs=64)
    collector = Collector(env, setup.env_spaces, length=setup.settings.rollout_steps)
    collector.begin_episodes(env.reset(seed))
    start = time.perf_counter()
    while collector.steps < STEPS:
        collector.step(agent)
    return round(collector.steps / (time.perf_counter() - start))


if __name__ == "__main__":
    speeds = [speed(seed) for seed in range(FIRST_SEED, FIRST_SEED + 5)]
    record("acting_speed", "steps_per_second", {"seeds": speeds, "median": median(speeds)})
