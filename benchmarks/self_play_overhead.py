"""The percentage of Connect Four self-play time spent outside the network (4 blocks of 32 channels)."""

import time
from statistics import median

import numpy as np
from collector_setup import make_agent_and_collector
from results_file import record
from tasks import report_seeds

MOVES = 40  # in each environment, so that games end and begin again


def percent_outside_network(seed: int) -> float:
    """Return the percentage of self-play time that is spent outside the network."""
    agent, collector = make_agent_and_collector(
        env="connect-four",
        network="residual",
        blocks=4,
        channels=32,
        num_envs=128,
        rollout_steps=2,
        seed=seed,
    )
    infer, network_seconds = agent.policy.network.infer, []

    def timed(head: str, obs: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        output = infer(head, obs)
        network_seconds.append(time.perf_counter() - start)
        return output

    def move() -> None:
        if rollout := collector.step(agent):
            agent.observe(rollout)

    move()  # loads the kernels
    agent.policy.network.infer, start = timed, time.perf_counter()
    for _ in range(MOVES):
        move()
    return round(100 * (1 - sum(network_seconds) / (time.perf_counter() - start)), 1)


if __name__ == "__main__":
    percentages = [percent_outside_network(seed) for seed in report_seeds(3)]
    record("self_play_overhead", "percent", {"seeds": percentages, "median": median(percentages)})
