"""The seeds, the control tasks, and the one scoring function that both sides of a comparison use."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

EPISODES = 100
FIRST_SEED = 101  # Presets are tuned on seeds below 100.


def report_seeds(count: int) -> range:
    """Return the first `count` of the seeds that are reported."""
    return range(FIRST_SEED, FIRST_SEED + count)


@dataclass(frozen=True)
class Task:
    """An algorithm, an environment under each side's name, and the return to reach."""

    algorithm: str
    gymnasium_id: str
    whyrl_env: str
    goal: float
    seed_count: int
    score_every: int = 0  # steps; only for tasks that are timed beside the peer
    steps: int | None = None  # of whyrl's run, where its default is needlessly long

    @property
    def seeds(self) -> range:
        """The seeds that are reported."""
        return report_seeds(self.seed_count)


TASKS = {
    "ppo-cartpole": Task("ppo", "CartPole-v1", "cartpole", 475, 5, 2048),
    "dqn-cartpole": Task("dqn", "CartPole-v1", "cartpole", 475, 5, 2048),
    "ppo-pendulum": Task("ppo", "Pendulum-v1", "pendulum", -200, 3, 4096),
    "ppo-acrobot": Task("ppo", "Acrobot-v1", "acrobot", -90, 3, 4096),
    "dqn-mountaincar": Task("dqn", "MountainCar-v0", "mountaincar", -110, 3, 2048),
    "ppo-lunarlander": Task("ppo", "LunarLander-v3", "LunarLander-v3", 200, 3, 16384),
    "sac-pendulum": Task("sac", "Pendulum-v1", "Pendulum-v1", -200, 3, 512, steps=20_000),
    "sac-hopper": Task("sac", "Hopper-v5", "Hopper-v5", 1000, 3, 8192, steps=81_920),
    # Here the steps count. The peer's do not depend on how long a step takes, so they are sac-pendulum's.
    "sac-slow-pendulum": Task("sac", "Pendulum-v1", f"{__file__}:slow_pendulum", -200, 3, 512, steps=10_000),
}
UNTIMED_TASKS = {
    "dqn-acrobot": Task("dqn", "Acrobot-v1", "acrobot", -90, 3),
    "dqn-lunarlander": Task("dqn", "LunarLander-v3", "lunarlander", 200, 3),
    "ppo-lunarlander-continuous": Task("ppo", "LunarLanderContinuous-v3", "lunarlander-continuous", 200, 3),
}


def slow_pendulum() -> gymnasium.Env:
    """Return Pendulum with a wait of 10 ms in each step."""
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), _after_a_wait)


def _after_a_wait(reward: SupportsFloat) -> SupportsFloat:
    time.sleep(0.01)
    return reward


def score(
    task: Task, act: Callable[[np.ndarray], Sequence[Any]], *, key: Sequence[int], episodes: int = EPISODES
) -> float:
    """Return the mean return of `act` on Gymnasium's own environment. Each `key` gives other episodes."""
    seeds = np.random.SeedSequence(list(key)).generate_state(episodes)
    envs = [gymnasium.make(task.gymnasium_id, disable_env_checker=True) for _ in seeds]
    running = {env: env.reset(seed=int(seed))[0] for env, seed in zip(envs, seeds, strict=True)}
    total = 0.0
    while running:
        for env, action in zip(list(running), act(np.stack(list(running.values()))), strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
                env.close()
    return total / episodes
