"""The time limit of an evaluation episode, in an environment that has none of its own.

A greedy policy can be stuck in a loop for ever, so there must be a limit. But an episode that does end must
be scored in full, however long it is.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.rollout.episodes import EpisodeResults

MAX_EPISODE_STEPS = 200_000
# A trial with the longer limit may take this many seconds, or this many times as long as the episodes took.
_MIN_TRIAL_SECONDS, _TRIAL_SHARE = 30.0, 3

PlayEpisodes = Callable[[EnvFactory, int, int, Callable[[], bool]], EpisodeResults | None]
"""Takes `(env_factory, episodes, first_seed, stop)`, and returns None if `stop` became true."""


def with_time_limit(env_factory: EnvFactory, limit: int = MAX_EPISODE_STEPS) -> EnvFactory:
    """Return the factory with this time limit, unless it already has one."""
    return replace(env_factory, max_episode_steps=env_factory.max_episode_steps or limit)


def play_full_episodes(
    env_factory: EnvFactory,
    play: PlayEpisodes,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> tuple[EpisodeResults | None, int]:
    """Return the results of the episodes, or None if `stop` became true, and the time limit that they had.

    If an episode reaches ENDLESS_EPISODE_STEPS, it is tried again with the limit MAX_EPISODE_STEPS. If it
    then ends, all the episodes are played again with that limit.
    """
    started = time.monotonic()
    results = play(with_time_limit(env_factory, ENDLESS_EPISODE_STEPS), episodes, first_seed, stop)
    limit = env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS
    if results is None or env_factory.max_episode_steps:
        return results, limit
    cut_off = cut_off_episodes(results, limit)
    if not cut_off:
        return results, limit
    deadline = time.monotonic() + max(_MIN_TRIAL_SECONDS, _TRIAL_SHARE * (time.monotonic() - started))
    longer = with_time_limit(env_factory)
    trial = play(longer, 1, first_seed + cut_off[0], lambda: stop() or time.monotonic() > deadline)
    if trial is None or cut_off_episodes(trial, MAX_EPISODE_STEPS):
        return (None if stop() else results), limit
    if episodes == 1:
        return trial, MAX_EPISODE_STEPS
    return play(longer, episodes, first_seed, stop), MAX_EPISODE_STEPS


def cut_off_episodes(results: EpisodeResults, limit: int) -> list[int]:
    """Return the indices of the episodes that had not ended at this time limit."""
    endings = zip(results.lengths, results.truncated, strict=True)
    return [index for index, (length, truncated) in enumerate(endings) if truncated and length == limit]


def cut_off_notice(num_cut_off: int, episodes: int) -> str:
    """Return the warning for a score in which some episodes had not ended."""
    return (
        f"{num_cut_off} of {episodes} episodes did not end, and are scored as far as they were played. "
        "Choose their length with max_episode_steps."
    )
