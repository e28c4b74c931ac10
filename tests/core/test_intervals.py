"""Confidence intervals: known answers, and coverage at the fewest scores that get one."""

import numpy as np
import pytest
from scipy import stats

from whyrl.core.intervals import MIN_SCORES, mean_interval, t_critical_value, t_margin
from whyrl.evaluation.population import summarize_population
from whyrl.experiments.report import statistics

TRIALS = 200


@pytest.mark.parametrize("wins", [1, 9, 39])
def test_scores_of_two_values_get_the_clopper_pearson_interval(wins):
    exact = np.array(stats.binomtest(wins, 40).proportion_ci())

    assert mean_interval([500] * wins + [100] * (40 - wins)) == pytest.approx(100 + 400 * exact)


def test_too_few_scores_get_no_interval():
    assert mean_interval(range(MIN_SCORES - 1)) is None
    assert mean_interval([7] * MIN_SCORES) == (7, 7)


def population(upper_mass):
    """Return normal scores, or scores in two narrow modes."""
    noise = np.random.default_rng(0).normal(size=100_000)
    return noise if upper_mass is None else 0.01 * noise + (np.arange(len(noise)) < upper_mass * len(noise))


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("seeds", [2, 3, 5, 9])
def test_few_seeds_get_no_interval_that_could_miss_a_second_mode(seeds):
    scores = np.arange(float(seeds))

    assert statistics.interquartile_mean([scores, np.arange(50.0)]).low is None
    assert statistics.mean_difference([scores], [np.arange(50.0)]).low is None
    assert statistics.confidence_band(scores[:, None]) is None
    assert summarize_population({"boom": scores})["bots"]["boom"]["interval"] is None


@pytest.mark.parametrize("upper_mass", [None, 0.5, 0.7, 0.9])
def test_the_intervals_of_a_report_cover_the_true_value(upper_mass):
    rng, all_scores = np.random.default_rng(1), population(upper_mass)
    constant = np.full(30, 0.6)

    iqms = [statistics.interquartile_mean([row])[1:] for row in rng.choice(all_scores, (TRIALS, 10))]
    assert coverage(iqms, stats.trim_mean(all_scores, 0.25)) >= 0.92
    assert (
        coverage(statistics.confidence_band(rng.choice(all_scores, (30, TRIALS))).T, all_scores.mean())
        >= 0.92
    )
    effects = [
        statistics.mean_difference([row], [constant])[1:] for row in rng.choice(all_scores, (TRIALS, 30))
    ]
    assert coverage(effects, all_scores.mean() - 0.6) >= 0.92


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_of_the_probability_of_improvement_covers_every_true_value(seeds):
    true_values = np.linspace(0, 1, 101)
    exact_coverage = np.zeros_like(true_values)

    for wins in range(seeds + 1):
        scores = (np.arange(seeds) < wins).astype(float)
        _, low, high = statistics.probability_of_improvement([scores], [np.full(30, 0.5)])
        is_covered = (low <= true_values) & (true_values <= high)
        exact_coverage += is_covered * stats.binom.pmf(wins, seeds, true_values)

    assert exact_coverage.min() >= 0.95


def test_intervals_of_normal_scores_are_not_much_wider_than_students():
    drawn = np.random.default_rng(0).normal(size=(30, 30))
    students = np.ptp(stats.ttest_1samp(drawn, 0, axis=1).confidence_interval(), axis=0).mean()

    assert np.mean([np.ptp(mean_interval(row)) for row in drawn]) < 1.25 * students
    assert np.mean([np.ptp(statistics.interquartile_mean([row])[1:]) for row in drawn]) < 1.4 * students


def test_correlated_strata_add_no_evidence():
    sample, baseline = [np.array([2.0, 3.0])] * 6, [np.array([0.0, 1.0])] * 6

    assert statistics.probability_of_improvement(sample, baseline).low == pytest.approx(0.025 ** (1 / 12))
    assert statistics.probability_of_improvement(sample, baseline, correlated=True).low == pytest.approx(
        0.025 ** (1 / 2)
    )


def test_the_intervals_of_rps_cover_the_true_value_when_bots_tie():
    rng = np.random.default_rng(0)

    summaries = [
        summarize_population({str(bot): rng.normal(3, 25, 30) for bot in range(8)}) for _ in range(50)
    ]

    for name, truth in (("population_return", 3), ("exploitability", -3), ("aggregate", 6)):
        assert coverage([summary[name]["interval"] for summary in summaries], truth) >= 0.92
    bots = [bot["interval"] for summary in summaries for bot in summary["bots"].values()]
    assert 0.92 <= coverage(bots, 3) < 0.99


@pytest.mark.parametrize(("confidence", "degrees", "expected"), [(0.9, 1, 6.314), (0.95, 7, 2.365)])
def test_the_critical_value_of_t_is_the_tabulated_one(confidence, degrees, expected):
    assert t_critical_value(confidence, degrees) == pytest.approx(expected, abs=1e-3)


def test_the_margin_of_a_few_values_is_that_of_a_t_test():
    values = np.array([3.0, 5.0, 10.0])

    _, high = stats.ttest_1samp(values, 0).confidence_interval()

    assert values.mean() + t_margin(values) == pytest.approx(high)
    assert t_margin(values[:1]) == 0
