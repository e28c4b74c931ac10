"""Greedy and random selection of legal actions. Every policy uses these, so all respect action masks."""

import numpy as np
from numba import njit

from whyrl.core.spaces.actions import ActionLayout


@njit("int64[:, ::1](float32[:, :], boolean[:, :], int64[::1])", cache=True)
def masked_argmax(scores: np.ndarray, legal: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return [batch, groups]: in each group of columns, the first legal one with the highest score.

    `scores` (float32) and the action mask `legal` are [batch, sum(sizes)]. `sizes` [groups] holds the number
    of values of each discrete action dimension, which is `env_spaces.actions.discrete_sizes`.
    """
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
    """Return [batch, groups]: in each group of columns, a sample from the softmax of the legal scores.

    `scores`, `legal` and `sizes` are as in `masked_argmax`. The scores are divided by `temperature`, which
    must be positive. `uniform` [batch, groups] holds the random numbers in [0, 1) for inverse-CDF sampling.
    """
    chosen = masked_argmax(scores, legal, sizes)
    cumulative = np.empty(legal.shape[1])
    for row in range(len(scores)):
        start = 0
        for group, size in enumerate(sizes):
            best, total = start + chosen[row, group], 0.0
            for index in range(start, start + size):
                if index == best:
                    total += 1.0
                elif legal[row, index]:
                    total += np.exp((scores[row, index] - scores[row, best]) / temperature)
                cumulative[index] = total
            for index in range(start, start + size):
                if uniform[row, group] * total < cumulative[index]:
                    chosen[row, group] = index - start
                    break
            start += size
    return chosen


def masked_softmax(scores: np.ndarray, legal: np.ndarray, temperature: float) -> np.ndarray:
    """Return the softmax of `scores / temperature` over the actions that the mask `legal` allows.

    All three arrays are [batch, actions]. At temperature 0, the best legal actions are equally likely.
    """
    scores = np.where(legal, scores, -np.inf).astype(float)
    weights = np.exp((scores - scores.max(1, keepdims=True)) / max(temperature, 1e-30))
    return weights / weights.sum(1, keepdims=True)


def random_actions(actions: ActionLayout, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return uniformly random legal actions [batch, width]."""
    uniform = rng.random((len(legal), len(actions.discrete_sizes)))
    choices = masked_sample(np.zeros(legal.shape, np.float32), legal, actions.discrete_sizes, 1.0, uniform)
    if not actions.num_continuous:
        return choices
    return join_action(choices, rng.uniform(-1, 1, (len(legal), actions.num_continuous)))


def lowest_actions(actions: ActionLayout, legal: np.ndarray) -> np.ndarray:
    """Return [batch, width]: the first legal value of each discrete entry, and -1 for each continuous one."""
    choices = masked_argmax(np.zeros(legal.shape, np.float32), legal, actions.discrete_sizes)
    if not actions.num_continuous:
        return choices
    return join_action(choices, np.full((len(legal), actions.num_continuous), -1.0))


def join_action(choices: np.ndarray, continuous: np.ndarray) -> np.ndarray:
    """Return action rows [batch, width] from their discrete indices and their continuous entries."""
    return np.concatenate((choices, continuous), axis=1, dtype=np.float32)


def random_raw_action(actions: ActionLayout, mask: object, rng: np.random.Generator) -> object:
    """Return a random member of the action space that an environment's own `mask` allows."""
    return actions.decode(random_actions(actions, actions.encode_mask(mask)[None], rng))[0]
