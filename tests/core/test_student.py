import numpy as np
import pytest
from scipy import stats

from whyrl.core.student import errors_for, margin_of


@pytest.mark.parametrize("freedom", [1, 2, 7, 39, 999, 10**6])
@pytest.mark.parametrize("coverage", [0.9, 0.95])
def test_it_agrees_with_scipy(coverage, freedom):
    assert errors_for(coverage, freedom) == pytest.approx(stats.t.ppf((1 + coverage) / 2, freedom), rel=2e-3)


def test_the_margin_of_a_few_values_is_that_of_a_t_test():
    values = np.array([3.0, 5.0, 10.0])

    assert values.mean() + margin_of(values) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()[1]
    )
    assert margin_of(values[:1]) == 0
