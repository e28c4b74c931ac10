"""A player of rps against each bot, summed up as Lanctot et al. 2023 do."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from whyrl.core.student import errors_for
from whyrl.core.throws import NewThrower
from whyrl.envs.rps.arguments import Arguments
from whyrl.envs.rps.bots import FIXED_SEQUENCES, Bots
from whyrl.rollout.throwers import play_throws, returns_of

MEASURES = ("population_return", "exploitability", "aggregate")
_RESAMPLES = 1000


def play_the_bots(
    player: NewThrower,
    arguments: Arguments,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> dict[str, np.ndarray] | None:
    """The returns of `episodes` matches against each bot of the pool."""
    names = list(dict.fromkeys(arguments.pool()))

    def bots(seeds: Sequence[int]) -> Bots:
        return Bots([names[(seed - first_seed) % len(names)] for seed in seeds], seeds)

    played = play_throws(
        player, bots, matches=episodes * len(names), throws=arguments.throws, first_seed=first_seed, stop=stop
    )
    if played is None:
        return None
    return dict(zip(names, returns_of(played).reshape(episodes, -1).T, strict=True))


def measures(means: np.ndarray) -> np.ndarray:
    """[len(MEASURES), ...] from each bot's mean return [bots, ...]."""
    population_return, exploitability = means.mean(0), 0.0 - means.min(0)
    return np.array([population_return, exploitability, population_return - exploitability])


def summarize(returns: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each figure is a `value` with its 95% `interval`, found by resampling each bot's matches."""
    rng, means = np.random.default_rng(0), np.array([played.mean() for played in returns.values()])
    count = len(next(iter(returns.values())))
    resampled = np.array(
        [
            rng.multinomial(count, [1 / count] * count, _RESAMPLES) @ played / count
            for played in returns.values()
        ]
    )

    if count > 1:  # Resampling understates the spread of few matches, which Student's t allows for.
        widening = (count / (count - 1)) ** 0.5 * errors_for(0.95, count - 1) / NormalDist().inv_cdf(0.975)
        resampled = means[:, None] + (resampled - means[:, None]) * widening

    def figures(names: Sequence[str], values: np.ndarray, samples: np.ndarray) -> dict[str, Any]:
        intervals = np.percentile(samples, [2.5, 97.5], axis=1).T.tolist()
        return {
            name: {"value": value, "interval": interval if count > 1 else None}
            for name, value, interval in zip(names, values.tolist(), intervals, strict=True)
        }

    summary = figures(MEASURES, measures(means), measures(resampled))
    adaptive = ~np.isin(list(returns), FIXED_SEQUENCES)
    if adaptive.any() and not adaptive.all():
        without = figures(MEASURES, measures(means[adaptive]), measures(resampled[adaptive]))
        summary["without_fixed_sequences"] = without
    return summary | {"bots": figures(list(returns), means, resampled)}
