"""Breadth-first minimax, which expands a whole ply at a time and merges transpositions."""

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


def minimax(rules: Rules, position: np.ndarray, *, max_moves: int, depth: int | None = None) -> Solution:
    """Solve a batch of one position: to the end, to `depth`, or as deep as `max_moves` in all allow."""
    positions, observed = position, rules.observe(position)
    legal_at_root = observed.legal[0]
    plies: list[_Ply] = []
    while len(plies) != depth and not observed.terminal.all():
        parent, action = np.nonzero(observed.legal)
        max_moves -= len(parent)
        if max_moves < 0 and plies:
            break
        next_positions, reward = rules.play(positions[parent], action)
        _, distinct, child = np.unique(
            rules.position_keys(next_positions), return_index=True, return_inverse=True
        )
        num_positions, mover = len(positions), observed.to_play[parent]
        positions = next_positions[distinct]
        observed = rules.observe(positions)
        discount = np.where(observed.to_play[child] == mover, _DISCOUNT, -_DISCOUNT)
        plies.append(_Ply(num_positions, parent, child, reward, discount))

    value = np.zeros(len(positions))
    for ply in reversed(plies):
        q_values = ply.reward + ply.discount * value[ply.child]
        value = np.full(ply.num_positions, -np.inf)
        np.maximum.at(value, ply.parent, q_values)
        value[value == -np.inf] = 0.0  # terminal positions
    root_q_values = np.full(len(legal_at_root), np.nan)
    root_q_values[legal_at_root] = q_values
    return Solution(root_q_values, bool(observed.terminal.all()))
