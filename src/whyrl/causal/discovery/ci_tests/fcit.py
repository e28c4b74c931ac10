"""The fast conditional independence test, FCIT (Chalupka, Perona and Eberhardt 2018).

Two regression trees predict one end of an edge, with and without the other, on the same random splits.
"""

from typing import Any

import numpy as np

from whyrl.causal.encoding import InputEncoder
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.errors import import_extra

_SPLIT_SIZES = (2, 8, 64, 512, 0.01, 0.2, 0.4)
_TUNING_SPLITS, _TEST_SPLITS, _HELD_OUT = 3, 8, 0.1


def import_tree_regressor() -> Any:
    return import_extra("sklearn.tree", extra="fcit", purpose="discovery_test=fcit").DecisionTreeRegressor


def fcit_test(
    schema: Schema, data: Transitions, *, excluded: np.ndarray, threshold: float, rng: np.random.Generator
) -> EdgeEvidence:
    """`threshold` is an edge's largest p-value. Its stability is the share of splits that it helps in."""
    evidence, causes, effects = (
        EdgeEvidence.empty(excluded.shape),
        InputEncoder(schema.inputs),
        InputEncoder(schema.outputs),
    )
    causes.fit(data.inputs)
    effects.fit(data.outputs)
    inputs, outputs = causes.encode(data.inputs).T, effects.encode(data.outputs).T
    for edge in map(tuple, np.argwhere(~excluded)):
        is_child, is_parent = effects.column_variable == edge[0], causes.column_variable == edge[1]
        ratios = error_ratios(inputs[:, is_parent], outputs[:, is_child], inputs[:, ~is_parent], rng)
        evidence.strength[edge], evidence.stability[edge] = (
            max(np.log(ratios.mean()) / 2, 0),
            np.mean(ratios > 1),
        )
        evidence.present[edge] = evidence.possible[edge] = p_value(ratios) <= threshold
    return evidence


def error_ratios(
    one: np.ndarray, other: np.ndarray, rest: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each split, the held-out error without the wider of the two over that with it."""
    source, target = (other, one) if one.shape[1] < other.shape[1] else (one, other)
    target = (target - target.mean(0)) / np.maximum(target.std(0), 1e-12)
    tree, count = import_tree_regressor(), max(1, round(_HELD_OUT * len(target)))
    orders = [rng.permutation(len(target)) for _ in range(_TUNING_SPLITS + _TEST_SPLITS)]

    def errors(columns: np.ndarray, size: float, splits: list[np.ndarray]) -> np.ndarray:
        found = []
        for order in splits:
            fitted = tree(min_samples_split=size, random_state=0).fit(
                columns[order[count:]], target[order[count:]]
            )
            predicted = fitted.predict(columns[order[:count]]).reshape(count, -1)
            found.append(np.square(predicted - target[order[:count]]).mean())
        return np.array(found) + 1e-10

    def best_errors(columns: np.ndarray) -> np.ndarray:
        columns = columns if columns.shape[1] else np.zeros((len(target), 1))
        size = min(_SPLIT_SIZES, key=lambda size: errors(columns, size, orders[:_TUNING_SPLITS]).mean())
        return errors(columns, size, orders[_TUNING_SPLITS:])

    return best_errors(rest) / best_errors(np.column_stack((source, rest)))


def p_value(ratios: np.ndarray) -> float:
    """Of a one-sided t-test that their mean is above 1."""
    if np.ptp(ratios) < 1e-12:
        return float(ratios[0] <= 1 + 1e-9)
    stats = import_extra("scipy.stats", extra="fcit", purpose="discovery_test=fcit")
    return float(stats.ttest_1samp(ratios, 1, alternative="greater").pvalue)
