"""How often the 95% intervals of `whyrl report`, and those of rps, hold a known truth.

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


def two_peaks(share: float, width: float) -> Quantiles:
    """Return normal peaks at 0 and 1, with `share` of the scores in the upper one."""

    def quantiles(levels: np.ndarray) -> np.ndarray:
        is_upper = levels > 1 - share
        within = np.where(is_upper, (levels - 1 + share) / share, levels / (1 - share))
        return is_upper + width * stats.norm.ppf(within)

    return quantiles


DEVELOPMENT = {"normal": stats.norm.ppf, "60/40": two_peaks(0.6, 0.1), "85/15": two_peaks(0.85, 0.01)}
HELD_OUT = {
    "normal": partial(stats.norm.ppf, loc=3, scale=2),
    "50/50": two_peaks(0.5, 0.05),
    "50/50 wide": two_peaks(0.5, 0.2),
    "70/30": two_peaks(0.7, 0.05),
    "70/30 narrow": two_peaks(0.7, 0.001),
    "74/26 narrow": two_peaks(0.74, 0.001),
    "80/20": two_peaks(0.8, 0.05),
    "20/80 narrow": two_peaks(0.2, 0.001),
    "90/10": two_peaks(0.9, 0.05),
    "90/10 narrow": two_peaks(0.9, 0.001),
    "95/5 narrow": two_peaks(0.95, 0.001),
    "exponential": stats.expon.ppf,
}


def trials_for(quantiles: Quantiles) -> dict[tuple[str, ...], tuple[Trial, Sequence[float]]]:
    """Return, by the names of its intervals, a function that draws and estimates once, and the truths."""
    everyone = quantiles(LEVELS)
    mean, std = everyone.mean(), everyone.std()
    rival = np.sort(mean - 0.3 * std + 0.1 * std * stats.norm.ppf(LEVELS))  # steady, and a little worse
    beats_rival = np.searchsorted(rival, everyone).mean() / len(rival)
    beats_shifted = np.searchsorted(np.sort(everyone) - std, everyone).mean() / len(everyone)

    def of_a_report(rng: np.random.Generator, seeds: int) -> list[Interval]:
        ours, elsewhere = rng.choice(everyone, (2, seeds))
        theirs = rng.choice(rival, seeds)
        band = statistics.confidence_band(ours[:, None])
        return [
            statistics.interquartile_mean([ours])[1:],
            statistics.interquartile_mean([ours, theirs])[1:],
            None if band is None else band[:, 0],
            statistics.mean_difference([ours], [theirs])[1:],
            statistics.mean_difference([ours] * 3, [elsewhere - std] * 3)[1:],
            statistics.probability_of_improvement([ours], [theirs])[1:],
            statistics.probability_of_improvement([ours], [ours - std])[1:],
            statistics.probability_of_improvement([ours, elsewhere], [theirs, rng.choice(rival, seeds)])[1:],
        ]

    def of_rps(rng: np.random.Generator, matches: int) -> list[Interval]:
        """Return the intervals of bots that tie, which is the hardest case for the minimum of their means."""
        summary = summarize_population({str(bot): rng.choice(everyone, matches) for bot in range(BOTS)})
        return [summary["bots"]["0"]["interval"], *(summary[name]["interval"] for name in POPULATION_METRICS)]

    report = {
        "IQM": stats.trim_mean(everyone, 0.25),
        "IQM, two environments": stats.trim_mean(np.concatenate((everyone, rival)), 0.25),
        "curve band": mean,
        "effect": 0.3 * std,
        "effect, correlated pairs": std,
        "probability": beats_rival,
        "probability, shared luck": beats_shifted,
        "probability, two environments": beats_rival,
    }
    return {
        tuple(report): (of_a_report, list(report.values())),
        ("rps bot", *(f"rps {name}" for name in POPULATION_METRICS)): (
            of_rps,
            [mean, *population_metrics(np.full(BOTS, mean))],
        ),
    }


def coverage(quantiles: Quantiles, *, seed: int) -> dict[str, dict[int, float | None]]:
    """Return each interval's coverage by the number of seeds, or None where no interval is given."""
    rng, found = np.random.default_rng(seed), dict[str, dict[int, float | None]]()
    for names, (trial, truths) in trials_for(quantiles).items():
        for seeds in SEEDS:
            results = zip(*(trial(rng, seeds) for _ in range(TRIALS)), strict=True)
            for name, truth, intervals in zip(names, truths, results, strict=True):
                given = [ends for ends in intervals if ends is not None and ends[0] is not None]
                held = [low <= truth <= high for low, high in given]
                found.setdefault(name, {})[seeds] = float(np.mean(held)) if held else None
    return found


if __name__ == "__main__":
    for part in sys.argv[1:] or ("development", "held-out"):
        distributions, first_seed = {"development": (DEVELOPMENT, 0), "held-out": (HELD_OUT, 101)}[part]
        for number, (name, quantiles) in enumerate(distributions.items()):
            record(
                "intervals", f"{part}/{name}", coverage(quantiles, seed=first_seed + number), peers=("scipy",)
            )
