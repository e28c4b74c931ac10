"""Where an evaluation episode is cut off, if the environment states no time limit.

A greedy policy can go round in circles for ever, so there must be a limit. But an episode that does end
must be scored whole.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.rollout.episodes import EpisodeResults

MAX_EPISODE_STEPS = 200_000
_MIN_TRIAL_SECONDS, _TRIAL_SHARE = 30.0, 3  # times as long as the episodes took

Play = Callable[[EnvFactory, int, int, Callable[[], bool]], EpisodeResults | None]
"""Plays so many episodes of a recipe from a first seed, or returns None once the function says to stop."""


def with_time_limit(env_factory: EnvFactory, limit: int = MAX_EPISODE_STEPS) -> EnvFactory:
    """Return the recipe with this time limit, unless it has one."""
    return replace(env_factory, max_episode_steps=env_factory.max_episode_steps or limit)


def play_full_episodes(
    env_factory: EnvFactory,
    play: Play,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> tuple[EpisodeResults | None, int]:
    """Return the episodes, or None if `stop` cut in, and the time limit that they were played under.

    If one reaches ENDLESS_EPISODE_STEPS, it is played again for longer. If it then ends, so are they all.
    """
    started = time.monotonic()
    played = play(with_time_limit(env_factory, ENDLESS_EPISODE_STEPS), episodes, first_seed, stop)
    limit = env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS
    if played is None or env_factory.max_episode_steps or not (cut := cut_off_episodes(played, limit)):
        return played, limit
    deadline = time.monotonic() + max(_MIN_TRIAL_SECONDS, _TRIAL_SHARE * (time.monotonic() - started))
    longer = with_time_limit(env_factory)
    trial = play(longer, 1, first_seed + cut[0], lambda: stop() or time.monotonic() > deadline)
    if trial is None or cut_off_episodes(trial, MAX_EPISODE_STEPS):
        return None if stop() else played, limit
    return trial if episodes == 1 else play(longer, episodes, first_seed, stop), MAX_EPISODE_STEPS


def cut_off_episodes(played: EpisodeResults, limit: int) -> list[int]:
    """Return the numbers of the episodes that were still going at this time limit."""
    endings = zip(played.lengths, played.truncated, strict=True)
    return [number for number, (length, truncated) in enumerate(endings) if truncated and length == limit]


def cut_off_notice(cut: int, episodes: int) -> str:
    """Return what to tell the user of a score in which some episodes had not ended."""
    return (
        f"{cut} of {episodes} episodes did not end, and are scored as far as they were played. "
        "Choose their length with max_episode_steps."
    )
