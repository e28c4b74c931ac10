"""Which inputs mattered to one action, as Shapley values (Štrumbelj and Kononenko 2014)."""

from collections.abc import Callable

import numpy as np

from whyrl.explanations.single_agent.answer import Attribution
from whyrl.explanations.single_agent.what_if import WhatIf

_MAX_QUERIES, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS, _PERMUTATIONS_WITH_SEARCH = 40_000, 16, 256, 12
_STANDARD_ERRORS, _MIN_SHARE = 2.5, 0.15


def attributions(what_if: WhatIf) -> list[Attribution]:
    """Return each input's contribution to the chance of the chosen action, largest first."""
    context, columns, rng = what_if.context, what_if.columns, np.random.default_rng(0)
    if not len(columns):
        return []

    def similarity(values: np.ndarray) -> np.ndarray:
        states = np.tile(what_if.state, (len(values), 1))
        states[:, columns] = values
        return 1 - what_if.changes(what_if.actions(states))

    count = _PERMUTATIONS_WITH_SEARCH if context.actor.searches else num_permutations(len(columns))
    others = context.visited.state[rng.integers(len(context.visited.state), size=count)][:, columns]
    means, matters = shapley_values(similarity, what_if.state[columns], others, np.arange(len(columns)), rng)
    return [
        Attribution(
            context.vocabulary.variables[columns[index]].name,
            what_if.variable_value(columns[index], what_if.state[columns[index]]),
            float(means[index]),
            bool(matters[index]),
        )
        for index in np.argsort(-np.abs(means), kind="stable")
    ]


def num_permutations(num_inputs: int) -> int:
    """Return how many samples of the Shapley values a quick policy is asked for."""
    return int(np.clip(_MAX_QUERIES // num_inputs, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS))


def shapley_values(
    function: Callable[[np.ndarray], np.ndarray],
    state: np.ndarray,
    others: np.ndarray,
    input_of_entry: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each input's contribution to a function of rows of states, and whether it matters.

    Each sample starts from one of `others`, and gives the inputs their values in `state` one by one, in a
    random order. An input that the function does not read gets exactly 0, however it is correlated with the
    rest.
    """
    num_inputs = input_of_entry.max() + 1
    samples = np.zeros((len(others), num_inputs))
    ranks = rng.permuted(np.tile(np.arange(num_inputs), (len(samples), 1)), axis=1)
    for rows in np.array_split(np.arange(len(samples)), min(len(samples), 1 + num_inputs // 16)):
        is_actual = ranks[rows, None] < np.arange(num_inputs + 1)[:, None]  # [rows, inputs + 1, inputs]
        states = np.where(is_actual[..., input_of_entry], state, others[rows, None])
        values = function(states.reshape(-1, len(state))).reshape(len(rows), -1)
        samples[rows] = np.take_along_axis(np.diff(values), ranks[rows], 1)
    means, errors = samples.mean(0), samples.std(0) / np.sqrt(len(samples) - 1)
    return means, (np.abs(means) > _STANDARD_ERRORS * errors) & (
        np.abs(means) >= _MIN_SHARE * np.abs(means).max()
    )
