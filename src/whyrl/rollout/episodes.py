"""Whole episodes for scoring. Episode i is seeded with `first_seed + i`, however many copies play."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl.core.errors import RunError
from whyrl.core.protocols import Act, VecEnv
from whyrl.core.records import View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.envs.gym.checked_env import CheckedEnv


class Player(Protocol):
    """Plays one episode at a time, on raw observations and actions."""

    def reset(self) -> None: ...

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any: ...


class EpisodeResults(NamedTuple):
    returns: list[float]
    lengths: list[int]
    truncated: list[bool]


def play_episodes(
    env: VecEnv, act: Act, *, episodes: int, first_seed: int, stop: Callable[[], bool] = lambda: False
) -> EpisodeResults | None:
    """None if `stop` cut in. Taking the first episodes to finish instead would favour short ones."""
    num_envs = env.num_envs
    returns, lengths = np.zeros(episodes + 1), np.zeros(episodes + 1, np.int64)
    truncated = np.zeros(episodes + 1, bool)
    playing = np.minimum(np.arange(num_envs), episodes)  # The extra slot takes what idle copies earn.
    planning_state = getattr(env, "planning_state", lambda _: None)
    obs, legal, *_ = env.reset(first_seed)
    elapsed = np.zeros(num_envs, np.int64)
    while playing.min() < episodes:
        if stop():
            return None
        step = env.step(act(View(obs, legal, planning_state(obs), elapsed)))
        obs, legal, ended = step.obs, step.legal, step.terminated | step.truncated
        elapsed = np.where(ended, 0, elapsed + 1)
        returns[playing] += step.reward
        lengths[playing] += 1
        truncated[playing] = step.truncated & ~step.terminated
        playing = np.minimum(playing + num_envs * ended, episodes)
    return EpisodeResults(returns[:-1].tolist(), lengths[:-1].tolist(), truncated[:-1].tolist())


def play_single(env: CheckedEnv, player: Player, *, seed: int) -> Iterator[tuple[Any, float]]:
    """Yields each raw observation of an episode, with the reward that came with it."""
    player.reset()
    observation, ended = env.reset(seed % SEED_LIMIT), False
    yield observation, 0.0
    while not ended:
        action = player.act(observation, env.mask, position=env.position())
        observation, reward, terminated, truncated = env.step(action)
        if not np.isfinite(reward):
            raise RunError(f"At step {env.elapsed} of an episode, the reward is NaN or infinite.")
        ended = terminated or truncated
        yield observation, reward


def play_in_turn(
    env: CheckedEnv,
    player: Player,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> EpisodeResults | None:
    """Play one episode after another. Return None if `stop` cut in."""
    played = EpisodeResults([], [], [])
    for episode in range(episodes):
        total = 0.0
        for _, reward in play_single(env, player, seed=first_seed + episode):
            if stop():
                return None
            total += reward
        played.returns.append(float(total))
        played.lengths.append(env.elapsed)
        played.truncated.append(not env.terminated)
    return played
