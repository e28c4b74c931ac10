"""A player of rps against each bot, summed up as Lanctot et al. 2023 do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whyrl.core.intervals import (
    MIN_SCORES,
    TAIL_PROBABILITY,
    lower_bound,
    mean_interval,
    sum_interval,
    upper_bound,
)
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.bots import FIXED_SEQUENCE_BOTS, RoshamboBots
from whyrl.envs.rps.game import NewThrower
from whyrl.rollout.matrix_games import match_returns, play_throws

POPULATION_METRICS = ("population_return", "exploitability", "aggregate")


def play_population(
    player: NewThrower,
    arguments: RPSArguments,
    *,
    episodes: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> dict[str, np.ndarray] | None:
    """The returns of `episodes` matches against each bot of the pool."""
    names = list(dict.fromkeys(arguments.pool()))

    def bots(seeds: Sequence[int]) -> RoshamboBots:
        return RoshamboBots([names[(seed - first_seed) % len(names)] for seed in seeds], seeds)

    played = play_throws(
        player, bots, matches=episodes * len(names), throws=arguments.throws, first_seed=first_seed, stop=stop
    )
    if played is None:
        return None
    return dict(zip(names, match_returns(played).reshape(episodes, -1).T, strict=True))


def population_metrics(means: np.ndarray) -> np.ndarray:
    """[len(MEASURES), ...] from each bot's mean return [bots, ...]."""
    population_return, exploitability = means.mean(0), 0.0 - means.min(0)
    return np.array([population_return, exploitability, population_return - exploitability])


def summarize_population(returns: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return each figure as a `value` with its 95% `interval`, which is None with too few matches."""
    summary = _totals(list(returns.values()))
    adaptive = [played for name, played in returns.items() if name not in FIXED_SEQUENCE_BOTS]
    if 0 < len(adaptive) < len(returns):
        summary["without_fixed_sequences"] = _totals(adaptive)
    bots = {name: _figure(played.mean(), mean_interval(played)) for name, played in returns.items()}
    return summary | {"bots": bots}


def _totals(bots: Sequence[np.ndarray]) -> dict[str, Any]:
    values = population_metrics(np.array([played.mean() for played in bots]))
    intervals: Sequence[tuple[float, float] | None] = [None] * len(POPULATION_METRICS)
    if len(bots[0]) >= MIN_SCORES:
        shares = [played / len(bots) for played in bots]
        low, high = _interval_of_minimum([[played] for played in bots])
        # The aggregate is the least, over the bots, of the population return plus that bot's return.
        sums = [[*shares[:bot], shares[bot] + bots[bot], *shares[bot + 1 :]] for bot in range(len(bots))]
        intervals = [sum_interval(shares), (0.0 - high, 0.0 - low), _interval_of_minimum(sums)]
    return dict(zip(POPULATION_METRICS, map(_figure, values, intervals), strict=True))


def _interval_of_minimum(sums: Sequence[Sequence[np.ndarray]]) -> tuple[float, float]:
    """Return the 95% interval of the least of several sums of means.

    Any of them may be least by luck, so the upper bound has Bonferroni's correction.
    """
    return min(map(lower_bound, sums)), min(
        upper_bound(samples, TAIL_PROBABILITY / len(sums)) for samples in sums
    )


def _figure(value: float, interval: tuple[float, float] | None) -> dict[str, Any]:
    return {"value": float(value), "interval": interval and list(interval)}
