"""Playing Rock-Paper-Scissors against every bot, and the metrics of Lanctot et al. (2023) for the result.

The population return is the mean over the bots of the mean return against each. The exploitability (within
the population) is the most that any one bot wins on average. The aggregate is the first less the second.
"""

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
from whyrl.rollout.matrix_games import MATCHES_PER_BATCH, PolicyFactory, match_returns, play_matrix_matches

POPULATION_METRICS = ("population_return", "exploitability", "aggregate")


def play_population(
    player: PolicyFactory,
    arguments: RPSArguments,
    *,
    episodes: int,
    first_seed: int,
    batch_size: int = MATCHES_PER_BATCH,
    stop: Callable[[], bool] = lambda: False,
) -> dict[str, np.ndarray] | None:
    """Return the returns [episodes] against each bot of the pool, or None if `stop` became true."""
    names = list(dict.fromkeys(arguments.pool()))

    def bots(seeds: Sequence[int]) -> RoshamboBots:
        return RoshamboBots([names[(seed - first_seed) % len(names)] for seed in seeds], seeds)

    history = play_matrix_matches(
        player,
        bots,
        matches=episodes * len(names),
        throws=arguments.throws,
        first_seed=first_seed,
        batch_size=batch_size,
        stop=stop,
    )
    if history is None:
        return None
    return dict(zip(names, match_returns(history).reshape(episodes, -1).T, strict=True))


def population_metrics(means: np.ndarray) -> np.ndarray:
    """Return the POPULATION_METRICS [3, ...] from the mean return against each bot [bots, ...]."""
    population_return = means.mean(0)
    exploitability = 0.0 - means.min(0)  # A plain minus would turn 0.0 into -0.0.
    return np.array([population_return, exploitability, population_return - exploitability])


def summarize_population(returns_by_bot: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the metrics and each bot's mean return, each as a `value` and a 95% `interval` or None."""
    summary = _metrics_with_intervals(list(returns_by_bot.values()))
    adaptive = [returns for name, returns in returns_by_bot.items() if name not in FIXED_SEQUENCE_BOTS]
    if 0 < len(adaptive) < len(returns_by_bot):
        summary["without_fixed_sequences"] = _metrics_with_intervals(adaptive)
    summary["bots"] = {
        name: _estimate(returns.mean(), mean_interval(returns)) for name, returns in returns_by_bot.items()
    }
    return summary


def _metrics_with_intervals(bot_returns: Sequence[np.ndarray]) -> dict[str, Any]:
    values = population_metrics(np.array([returns.mean() for returns in bot_returns]))
    intervals: Sequence[tuple[float, float] | None] = [None] * len(POPULATION_METRICS)
    if len(bot_returns[0]) >= MIN_SCORES:
        # The population return is the sum of the means of these terms.
        terms = [returns / len(bot_returns) for returns in bot_returns]
        low, high = _interval_of_minimum([[returns] for returns in bot_returns])
        # The aggregate is the minimum, over the bots, of the population return plus that bot's return.
        sums = [
            [*terms[:bot], terms[bot] + returns, *terms[bot + 1 :]] for bot, returns in enumerate(bot_returns)
        ]
        intervals = [sum_interval(terms), (0.0 - high, 0.0 - low), _interval_of_minimum(sums)]
    return dict(zip(POPULATION_METRICS, map(_estimate, values, intervals), strict=True))


def _interval_of_minimum(sums: Sequence[Sequence[np.ndarray]]) -> tuple[float, float]:
    """Return the 95% interval of the minimum of several sums of means.

    Noise can make any of them look the lowest, so the upper bound has a Bonferroni correction.
    """
    low = min(lower_bound(samples) for samples in sums)
    high = min(upper_bound(samples, TAIL_PROBABILITY / len(sums)) for samples in sums)
    return low, high


def _estimate(value: float, interval: tuple[float, float] | None) -> dict[str, Any]:
    return {"value": float(value), "interval": None if interval is None else list(interval)}
