"""The fast conditional independence test, FCIT (Chalupka, Perona and Eberhardt 2018).

Two regression trees predict one end of an edge, with and without the other end, on the same random splits.
"""

import numpy as np

from whyrl.causal.encoding import InputEncoder
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.transitions import Schema, Transitions

_MIN_SAMPLES_SPLIT_GRID = (2, 8, 64, 512, 0.01, 0.2, 0.4)
_TUNING_SPLITS = 3
_TEST_SPLITS = 8
_HELD_OUT_FRACTION = 0.1


def fcit_test(
    schema: Schema, data: Transitions, *, excluded: np.ndarray, threshold: float, rng: np.random.Generator
) -> EdgeEvidence:
    """Return the evidence for every edge that is not `excluded`.

    `threshold` is the largest p-value of a present edge. Stability is the fraction of splits where it helps.
    """
    input_encoder, output_encoder = InputEncoder(schema.inputs), InputEncoder(schema.outputs)
    input_encoder.fit(data.inputs)
    output_encoder.fit(data.outputs)
    inputs, outputs = input_encoder.encode(data.inputs).T, output_encoder.encode(data.outputs).T
    evidence = EdgeEvidence.empty(excluded.shape)
    for child, parent in np.argwhere(~excluded):
        is_child, is_parent = output_encoder.column_variable == child, input_encoder.column_variable == parent
        ratios = error_ratios(inputs[:, is_parent], outputs[:, is_child], inputs[:, ~is_parent], rng)
        evidence.strength[child, parent] = max(np.log(ratios.mean()) / 2, 0)
        evidence.stability[child, parent] = np.mean(ratios > 1)
        evidence.present[child, parent] = evidence.possible[child, parent] = p_value(ratios) <= threshold
    return evidence


def error_ratios(x: np.ndarray, y: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [splits]: the held-out error of predicting `y` from `z`, over that from `x` and `z`.

    Each is [rows, columns]. If `y` has more columns than `x`, the two change places.
    """
    if x.shape[1] < y.shape[1]:
        x, y = y, x
    y = (y - y.mean(0)) / np.maximum(y.std(0), 1e-12)
    from sklearn.tree import DecisionTreeRegressor

    num_held_out = max(1, round(_HELD_OUT_FRACTION * len(y)))
    permutations = [rng.permutation(len(y)) for _ in range(_TUNING_SPLITS + _TEST_SPLITS)]
    tuning_splits, test_splits = permutations[:_TUNING_SPLITS], permutations[_TUNING_SPLITS:]

    def held_out_errors(
        features: np.ndarray, min_samples_split: float, splits: list[np.ndarray]
    ) -> np.ndarray:
        errors = []
        for permutation in splits:
            test, train = permutation[:num_held_out], permutation[num_held_out:]
            tree = DecisionTreeRegressor(min_samples_split=min_samples_split, random_state=0).fit(
                features[train], y[train]
            )
            errors.append(np.square(tree.predict(features[test]).reshape(num_held_out, -1) - y[test]).mean())
        return np.array(errors) + 1e-10

    def tuned_errors(features: np.ndarray) -> np.ndarray:
        if not features.shape[1]:
            features = np.zeros((len(y), 1))
        best = min(
            _MIN_SAMPLES_SPLIT_GRID, key=lambda size: held_out_errors(features, size, tuning_splits).mean()
        )
        return held_out_errors(features, best, test_splits)

    return tuned_errors(z) / tuned_errors(np.column_stack((x, z)))


def p_value(ratios: np.ndarray) -> float:
    """Return the p-value of a one-sided t-test that the mean of `ratios` is above 1."""
    from scipy import stats  # slow to import

    if np.ptp(ratios) < 1e-12:  # The t statistic is undefined.
        return float(ratios[0] <= 1 + 1e-9)
    return float(stats.ttest_1samp(ratios, 1, alternative="greater").pvalue)
