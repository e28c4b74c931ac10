"""Choosing among legal actions. Every way of acting goes through here, so every way respects masks."""

import numpy as np
from numba import njit

from whyrl.core.spaces.actions import ActionLayout


@njit("int64[:, ::1](float32[:, :], boolean[:, :], int64[::1])", cache=True)
def masked_argmax(scores: np.ndarray, legal: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[batch, len(sizes)]: in each group of `sizes` columns, the first legal one with the highest score."""
    chosen = np.zeros((len(scores), len(sizes)), np.int64)
    for row in range(len(scores)):
        start = 0
        for group, size in enumerate(sizes):
            best = -1
            for index in range(start, start + size):
                if legal[row, index] and (best < 0 or scores[row, index] > scores[row, best]):
                    best = index
            chosen[row, group] = max(best - start, 0)
            start += size
    return chosen


@njit("int64[:, ::1](float32[:, :], boolean[:, :], int64[::1], float64, float64[:, ::1])", cache=True)
def masked_sample(
    scores: np.ndarray, legal: np.ndarray, sizes: np.ndarray, temperature: float, uniform: np.ndarray
) -> np.ndarray:
    """As `best_choices`, but drawn from the softmax of the legal scores, by `uniform` [batch, groups]."""
    chosen = masked_argmax(scores, legal, sizes)
    weights = np.empty(legal.shape[1])
    for row in range(len(scores)):
        start = 0
        for group, size in enumerate(sizes):
            best, total = start + chosen[row, group], 0.0
            for index in range(start, start + size):
                if index == best:
                    total += 1.0
                elif legal[row, index]:
                    total += np.exp((scores[row, index] - scores[row, best]) / temperature)
                weights[index] = total
            for index in range(start, start + size):
                if uniform[row, group] * total < weights[index]:
                    chosen[row, group] = index - start
                    break
            start += size
    return chosen


def masked_softmax(scores: np.ndarray, legal: np.ndarray, temperature: float) -> np.ndarray:
    """The chances that `sampled_choices` draws one group by. At 0, the best share them."""
    scores = np.where(legal, scores, -np.inf).astype(float)
    weights = np.exp((scores - scores.max(1, keepdims=True)) / max(temperature, 1e-30))
    return weights / weights.sum(1, keepdims=True)


def random_actions(actions: ActionLayout, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    uniform = rng.random((len(legal), len(actions.discrete_sizes)))
    choices = masked_sample(np.zeros(legal.shape, np.float32), legal, actions.discrete_sizes, 1.0, uniform)
    if not actions.num_continuous:
        return choices
    return join_action(choices, rng.uniform(-1, 1, (len(legal), actions.num_continuous)))


def lowest_actions(actions: ActionLayout, legal: np.ndarray) -> np.ndarray:
    choices = masked_argmax(np.zeros(legal.shape, np.float32), legal, actions.discrete_sizes)
    if not actions.num_continuous:
        return choices
    return join_action(choices, np.full((len(legal), actions.num_continuous), -1.0))


def join_action(choices: np.ndarray, continuous: np.ndarray) -> np.ndarray:
    return np.concatenate((choices, continuous), axis=1, dtype=np.float32)


def random_raw_action(actions: ActionLayout, mask: object, rng: np.random.Generator) -> object:
    """A member of the action space that an environment's own `mask` allows."""
    return actions.decode(random_actions(actions, actions.encode_mask(mask)[None], rng))[0]
