import numpy as np
import pytest
from scipy import stats

from whyrl.core.intervals import MIN_SCORES, mean_interval
from whyrl.evaluation.population import summarize_population
from whyrl.experiments.report import statistics

TRIALS = 200


@pytest.mark.parametrize("wins", [1, 9, 39])
def test_scores_of_two_values_get_clopper_and_pearsons_interval(wins):
    exact = np.array(stats.binomtest(wins, 40).proportion_ci())

    assert mean_interval([500] * wins + [100] * (40 - wins)) == pytest.approx(100 + 400 * exact)


def test_too_few_scores_get_no_interval():
    assert mean_interval(range(MIN_SCORES - 1)) is None
    assert mean_interval([7] * MIN_SCORES) == (7, 7)


def population(upper_share):
    """Return normal scores, or scores in two narrow peaks."""
    noise = np.random.default_rng(0).normal(size=100_000)
    return noise if upper_share is None else 0.01 * noise + (np.arange(len(noise)) < upper_share * len(noise))


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("seeds", [2, 3, 5, 9])
def test_few_seeds_get_no_interval_that_a_second_peak_would_defeat(seeds):
    scores = np.arange(float(seeds))

    assert statistics.interquartile_mean([scores, np.arange(50.0)]).low is None
    assert statistics.mean_difference([scores], [np.arange(50.0)]).low is None
    assert statistics.confidence_band(scores[:, None]) is None
    assert summarize_population({"boom": scores})["bots"]["boom"]["interval"] is None


@pytest.mark.parametrize("upper_share", [None, 0.5, 0.7, 0.9])
def test_the_intervals_of_a_report_hold_the_truth(upper_share):
    rng, everyone = np.random.default_rng(1), population(upper_share)
    steady = np.full(30, 0.6)

    iqms = [statistics.interquartile_mean([row])[1:] for row in rng.choice(everyone, (TRIALS, 10))]
    assert coverage(iqms, stats.trim_mean(everyone, 0.25)) >= 0.92
    assert coverage(statistics.confidence_band(rng.choice(everyone, (30, TRIALS))).T, everyone.mean()) >= 0.92
    effects = [statistics.mean_difference([row], [steady])[1:] for row in rng.choice(everyone, (TRIALS, 30))]
    assert coverage(effects, everyone.mean() - 0.6) >= 0.92
    for seeds in (2, 3, 5, 10):
        drawn = rng.choice(everyone, (TRIALS, seeds))
        chances = [statistics.probability_of_improvement([row], [steady])[1:] for row in drawn]
        assert coverage(chances, np.mean(everyone > 0.6)) >= 0.92


def test_intervals_of_normal_scores_are_not_much_wider_than_students():
    drawn = np.random.default_rng(0).normal(size=(30, 30))
    students = np.ptp(stats.ttest_1samp(drawn, 0, axis=1).confidence_interval(), axis=0).mean()

    assert np.mean([np.ptp(mean_interval(row)) for row in drawn]) < 1.25 * students
    assert np.mean([np.ptp(statistics.interquartile_mean([row])[1:]) for row in drawn]) < 1.4 * students


def test_correlated_strata_add_no_evidence():
    ours, theirs = [np.array([2.0, 3.0])] * 6, [np.array([0.0, 1.0])] * 6

    assert statistics.probability_of_improvement(ours, theirs).low == pytest.approx(0.025 ** (1 / 12))
    assert statistics.probability_of_improvement(ours, theirs, correlated=True).low == pytest.approx(
        0.025 ** (1 / 2)
    )


def test_the_intervals_of_rps_hold_the_truth_when_bots_tie():
    rng = np.random.default_rng(0)

    summaries = [
        summarize_population({str(bot): rng.normal(3, 25, 30) for bot in range(8)}) for _ in range(50)
    ]

    for name, truth in (("population_return", 3), ("exploitability", -3), ("aggregate", 6)):
        assert coverage([summary[name]["interval"] for summary in summaries], truth) >= 0.92
    bots = [bot["interval"] for summary in summaries for bot in summary["bots"].values()]
    assert 0.92 <= coverage(bots, 3) < 0.99
