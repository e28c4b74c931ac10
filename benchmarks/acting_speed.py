"""Steps a second of compiled CartPole, 64 copies, with a 64x64 policy and no learning.

It times what training does between updates: normalise, run the network, sample, step, and store.
"""

import time
from statistics import median

from results_file import record
from tasks import FIRST_SEED

from whyrl.envs.batching import open_batch
from whyrl.rollout.collector import Collector
from whyrl.training.configuration import gather, resolve

STEPS = 5_000_000


def speed(seed: int) -> int:
    chosen = {"env": "cartpole", "copies": 64, "hidden": [64, 64], "activation": "tanh", "seed": seed}
    setup = resolve(gather([], chosen | {"normalize_observations": True}))
    agent = setup.algorithm.make_agent(setup.interface, setup.settings)
    env = open_batch(setup.recipe, setup.interface, setup.settings, copies=64)
    collector = Collector(env, setup.interface, length=setup.settings.rollout_steps)
    collector.begin_episodes(env.reset(seed))
    start = time.perf_counter()
    while collector.steps < STEPS:
        collector.step(agent.act)
    return round(collector.steps / (time.perf_counter() - start))


if __name__ == "__main__":
    speeds = [speed(seed) for seed in range(FIRST_SEED, FIRST_SEED + 5)]
    record("acting_speed", "steps_per_second", {"seeds": speeds, "median": median(speeds)})
