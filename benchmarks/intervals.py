"""How often the 95% intervals of `whyrl report`, and those of rps, contain the true value.

    python benchmarks/intervals.py [development | held-out]

The methods were chosen on the development distributions and seed, and are reported on the held-out ones.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from results_file import record
from scipy import stats

from whyrl.evaluation.population import POPULATION_METRICS, population_metrics, summarize_population
from whyrl.experiments.report import statistics

SEEDS, TRIALS, BOTS = (2, 3, 5, 10, 20, 30), 1000, 5
LEVELS = (np.arange(200_000) + 0.5) / 200_000

Quantiles = Callable[[np.ndarray], np.ndarray]
"""A distribution, as its quantile function."""
Interval = Sequence[float | None] | None
Trial = Callable[[np.random.Generator, int], list[Interval]]


def two_modes(weight: float, width: float) -> Quantiles:
    """Return a mixture of normal modes at 0 and 1, with `weight` of the scores in the upper one."""

    def quantiles(levels: np.ndarray) -> np.ndarray:
        is_upper = levels > 1 - weight
        within = np.where(is_upper, (levels - 1 + weight) / weight, levels / (1 - weight))
        return is_upper + width * stats.norm.ppf(within)

    return quantiles


DEVELOPMENT = {"normal": stats.norm.ppf, "60/40": two_modes(0.6, 0.1), "85/15": two_modes(0.85, 0.01)}
HELD_OUT = {
    "normal": partial(stats.norm.ppf, loc=3, scale=2),
    "50/50": two_modes(0.5, 0.05),
    "50/50 wide": two_modes(0.5, 0.2),
    "70/30": two_modes(0.7, 0.05),
    "70/30 narrow": two_modes(0.7, 0.001),
    "74/26 narrow": two_modes(0.74, 0.001),
    "80/20": two_modes(0.8, 0.05),
    "20/80 narrow": two_modes(0.2, 0.001),
    "90/10": two_modes(0.9, 0.05),
    "90/10 narrow": two_modes(0.9, 0.001),
    "95/5 narrow": two_modes(0.95, 0.001),
    "exponential": stats.expon.ppf,
}


def trials_for(quantiles: Quantiles) -> dict[tuple[str, ...], tuple[Trial, Sequence[float]]]:
    """Return, by the names of its intervals, a function that draws and estimates once, and the truths."""
    population = quantiles(LEVELS)
    mean, std = population.mean(), population.std()
    rival = np.sort(mean - 0.3 * std + 0.1 * std * stats.norm.ppf(LEVELS))  # steady, and a little worse
    beats_rival = np.searchsorted(rival, population).mean() / len(rival)
    beats_shifted = np.searchsorted(np.sort(population) - std, population).mean() / len(population)

    def report_intervals(rng: np.random.Generator, seeds: int) -> list[Interval]:
        ours, ours_in_second_env = rng.choice(population, (2, seeds))
        theirs = rng.choice(rival, seeds)
        band = statistics.confidence_band(ours[:, None])
        return [
            statistics.interquartile_mean([ours])[1:],
            statistics.interquartile_mean([ours, theirs])[1:],
            None if band is None else band[:, 0],
            statistics.mean_difference([ours], [theirs])[1:],
            statistics.mean_difference([ours] * 3, [ours_in_second_env - std] * 3)[1:],
            statistics.probability_of_improvement([ours], [theirs])[1:],
            statistics.probability_of_improvement([ours], [ours - std])[1:],
            statistics.probability_of_improvement(
                [ours, ours_in_second_env], [theirs, rng.choice(rival, seeds)]
            )[1:],
        ]

    def rps_intervals(rng: np.random.Generator, matches: int) -> list[Interval]:
        """Return the intervals of bots that tie, which is the hardest case for the minimum of their means."""
        summary = summarize_population({str(bot): rng.choice(population, matches) for bot in range(BOTS)})
        return [summary["bots"]["0"]["interval"], *(summary[name]["interval"] for name in POPULATION_METRICS)]

    report = {
        "IQM": stats.trim_mean(population, 0.25),
        "IQM, two environments": stats.trim_mean(np.concatenate((population, rival)), 0.25),
        "curve band": mean,
        "effect": 0.3 * std,
        "effect, correlated pairs": std,
        "probability": beats_rival,
        "probability, correlated pairs": beats_shifted,
        "probability, two environments": beats_rival,
    }
    return {
        tuple(report): (report_intervals, list(report.values())),
        ("rps bot", *(f"rps {name}" for name in POPULATION_METRICS)): (
            rps_intervals,
            [mean, *population_metrics(np.full(BOTS, mean))],
        ),
    }


def coverage(quantiles: Quantiles, *, seed: int) -> dict[str, dict[int, float | None]]:
    """Return each interval's coverage by the number of seeds, or None where no interval is given."""
    rng, coverages = np.random.default_rng(seed), dict[str, dict[int, float | None]]()
    for names, (trial, truths) in trials_for(quantiles).items():
        for seeds in SEEDS:
            results = zip(*(trial(rng, seeds) for _ in range(TRIALS)), strict=True)
            for name, truth, intervals in zip(names, truths, results, strict=True):
                given = [
                    interval for interval in intervals if interval is not None and interval[0] is not None
                ]
                covered = [low <= truth <= high for low, high in given]
                coverages.setdefault(name, {})[seeds] = float(np.mean(covered)) if covered else None
    return coverages


if __name__ == "__main__":
    for part in sys.argv[1:] or ("development", "held-out"):
        distributions, first_seed = {"development": (DEVELOPMENT, 0), "held-out": (HELD_OUT, 101)}[part]
        for number, (name, quantiles) in enumerate(distributions.items()):
            record(
                "intervals", f"{part}/{name}", coverage(quantiles, seed=first_seed + number), peers=("scipy",)
            )
