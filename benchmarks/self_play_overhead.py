"""The share of Connect Four self-play time that is spent outside the network (4 blocks of 32 channels)."""

import time
from statistics import median

import numpy as np
import torch
from results_file import record
from tasks import FIRST_SEED

from whyrl.core.schedules import Progress
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.rollout.collector import Collector
from whyrl.training.run_setup import merge_user_settings, resolve_setup

MOVES = 40  # of every copy, so that games end and begin again


def share_outside(seed: int) -> float:
    """Return the percentage of self-play time that is spent outside the network."""
    network = {"network": "residual", "blocks": 4, "channels": 32, "num_envs": 128, "rollout_steps": 2}
    setup = resolve_setup(merge_user_settings([], {"env": "connect-four", "seed": seed, **network}))
    settings = setup.settings
    torch.set_num_threads(settings.threads)
    agent = setup.algorithm.make_agent(setup.env_spaces, settings, setup.env_factory.rules)
    agent.apply_schedules(settings, Progress(0, settings.steps))
    env = make_vec_env(setup.env_factory, setup.env_spaces, settings, num_envs=settings.num_envs)
    collector = Collector(env, setup.env_spaces, length=settings.rollout_steps)
    collector.begin_episodes(env.reset(seed))
    infer, inside = agent.policy.network.infer, []

    def timed(head: str, obs: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        output = infer(head, obs)
        inside.append(time.perf_counter() - start)
        return output

    def move() -> None:
        if stretch := collector.step(agent):
            agent.observe(stretch)

    move()  # loads the kernels
    agent.policy.network.infer, start = timed, time.perf_counter()
    for _ in range(MOVES):
        move()
    return round(100 * (1 - sum(inside) / (time.perf_counter() - start)), 1)


if __name__ == "__main__":
    shares = [share_outside(seed) for seed in range(FIRST_SEED, FIRST_SEED + 3)]
    record("self_play_overhead", "percent", {"seeds": shares, "median": median(shares)}, peers=())
