"""Steps per second in 64 compiled CartPole environments, with a 64x64 policy and no learning.

It times what training does between updates: normalise, run the network, sample, step, and store.
"""

import time
from statistics import median

from collector_setup import make_agent_and_collector
from results_file import record
from tasks import report_seeds

STEPS = 5_000_000


def speed(seed: int) -> int:
    """Return the environment steps per second of collecting rollouts."""
    agent, collector = make_agent_and_collector(
        env="cartpole",
        num_envs=64,
        hidden=[64, 64],
        activation="tanh",
        normalize_observations=True,
        seed=seed,
    )
    start = time.perf_counter()
    while collector.steps < STEPS:
        collector.step(agent)
    return round(collector.steps / (time.perf_counter() - start))


if __name__ == "__main__":
    speeds = [speed(seed) for seed in report_seeds(5)]
    record("acting_speed", "steps_per_second", {"seeds": speeds, "median": median(speeds)})
