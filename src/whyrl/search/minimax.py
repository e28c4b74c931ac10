"""Breadth-first minimax, which expands a whole ply at a time and merges transpositions.

In a game with chance it is expectimax, and each throw of the dice counts as a ply.
"""

from typing import NamedTuple

import numpy as np

from whyrl.core.rules import Rules

_DISCOUNT = 1 - 1e-6  # so that it prefers the sooner of two wins, and the later of two losses


class Solution(NamedTuple):
    """The minimax value of each action in one position."""

    q_values: np.ndarray  # [actions]: NaN where illegal
    exact: bool  # False if some lines were cut off, and given a value of zero from there


class _Ply(NamedTuple):
    """Every legal move from the positions at one depth."""

    num_positions: int
    parent: np.ndarray  # [moves]: the index of the position that it is played in
    child: np.ndarray  # [moves]: the index of the position that it leads to, at the next depth
    reward: np.ndarray  # [moves]
    discount: np.ndarray  # [moves]: negative where the turn passes
    probability: np.ndarray  # [moves]: of an outcome of chance, and 0 for a player's move


def minimax(rules: Rules, position: np.ndarray, *, max_moves: int, depth: int | None = None) -> Solution:
    """Solve a batch of one position: to the end, to `depth`, or as deep as `max_moves` in all allow."""
    positions, observed = position, rules.observe(position)
    legal_at_root = observed.legal[0]
    plies: list[_Ply] = []
    play = rules.chance.branch if rules.chance else rules.play
    parent, action, probability = _edges(rules, positions, observed.legal)
    while len(plies) != depth and len(parent):
        max_moves -= len(parent)
        if max_moves < 0 and plies:
            break
        next_positions, reward = play(positions[parent], action)
        _, distinct, child = np.unique(
            rules.position_keys(next_positions), return_index=True, return_inverse=True
        )
        num_positions, mover = len(positions), observed.to_play[parent]
        positions = next_positions[distinct]
        observed = rules.observe(positions)
        discount = np.where(observed.to_play[child] == mover, _DISCOUNT, -_DISCOUNT)
        plies.append(_Ply(num_positions, parent, child, reward, discount, probability))
        parent, action, probability = _edges(rules, positions, observed.legal)

    value = np.zeros(len(positions))
    for ply in reversed(plies):
        q_values = ply.reward + ply.discount * value[ply.child]
        value = np.full(ply.num_positions, -np.inf)
        np.maximum.at(value, ply.parent, np.where(ply.probability, -np.inf, q_values))
        value[value == -np.inf] = 0.0  # terminal positions and chance nodes
        value += np.bincount(ply.parent, ply.probability * q_values, ply.num_positions)
    root_q_values = np.full(len(legal_at_root), np.nan)
    root_q_values[legal_at_root] = q_values
    return Solution(root_q_values, not len(parent))


def _edges(
    rules: Rules, positions: np.ndarray, legal: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the position, the index and the probability of every move and every outcome of chance."""
    parent, action = np.nonzero(legal)
    rows = enumerate(rules.chance.probabilities(positions) if rules.chance else ())
    outcomes = np.reshape([(row, *outcome) for row, each in rows for outcome in enumerate(each)], (-1, 3)).T
    return (
        np.append(parent, outcomes[0].astype(np.int64)),
        np.append(action, outcomes[1].astype(np.int64)),
        np.append(np.zeros(len(parent)), outcomes[2]),
    )
