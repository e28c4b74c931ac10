"""Which inputs mattered to one action, as Shapley values (Štrumbelj and Kononenko 2014)."""

import numpy as np

from whyrl.explanations.single_agent.answer import Attribution
from whyrl.explanations.single_agent.what_if import WhatIf

_MAX_QUERIES, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS, _PERMUTATIONS_WITH_SEARCH = 40_000, 16, 256, 12
_STANDARD_ERRORS, _MIN_SHARE = 2.5, 0.15


def attributions(what_if: WhatIf) -> list[Attribution]:
    """Return each input's contribution to the chance of the chosen action, largest first.

    Each sample starts from a visited state, and gives the inputs their actual values one by one in a random
    order. An input that the policy does not read gets exactly 0, however it is correlated with others.
    """
    context, columns, rng = what_if.context, what_if.columns, np.random.default_rng(0)
    if not len(columns):
        return []
    count = int(np.clip(_MAX_QUERIES // len(columns), _MIN_PERMUTATIONS, _MAX_PERMUTATIONS))
    samples = np.zeros((_PERMUTATIONS_WITH_SEARCH if context.actor.searches else count, len(columns)))
    others = context.visited.state[rng.integers(len(context.visited.state), size=len(samples))][:, columns]
    ranks = rng.permuted(np.tile(np.arange(len(columns)), (len(samples), 1)), axis=1)
    for rows in np.array_split(np.arange(len(samples)), min(len(samples), 1 + len(columns) // 16)):
        is_actual = ranks[rows, None] < np.arange(len(columns) + 1)[:, None]  # [rows, inputs + 1, inputs]
        states = np.tile(what_if.state, (*is_actual.shape[:2], 1))
        states[..., columns] = np.where(is_actual, what_if.state[columns], others[rows, None])
        similarity = 1 - what_if.changes(what_if.actions(states.reshape(-1, len(what_if.state))))
        samples[rows] = np.take_along_axis(np.diff(similarity.reshape(len(rows), -1)), ranks[rows], 1)
    means, errors = samples.mean(0), samples.std(0) / np.sqrt(len(samples) - 1)
    matters = (np.abs(means) > _STANDARD_ERRORS * errors) & (
        np.abs(means) >= _MIN_SHARE * np.abs(means).max()
    )
    return [
        Attribution(
            context.vocabulary.variables[columns[index]].name,
            what_if.variable_value(columns[index], what_if.state[columns[index]]),
            float(means[index]),
            bool(matters[index]),
        )
        for index in np.argsort(-np.abs(means), kind="stable")
    ]
