"""Minimax, a whole level of the game tree at a time, with equal positions merged."""

from typing import Any, NamedTuple

import numpy as np

from whyrl.core.rules import Rules

_HASTE = 1 - 1e-6  # Of two wins this prefers the sooner, and of two losses the later.


class Solution(NamedTuple):
    q_values: np.ndarray  # [actions]: NaN where illegal
    exact: bool  # False if some lines were cut off, and counted as worth nothing more


def minimax(rules: Rules, position: np.ndarray, *, max_moves: int, depth: int | None = None) -> Solution:
    """Looks from a batch of one position to the end, to `depth`, or as deep as `most_moves` in all allow."""
    positions, observed = position, rules.observe(position)
    levels: list[tuple[Any, ...]] = []
    first_moves = observed.legal[0]
    while len(levels) != depth and not observed.terminal.all():
        row, action = np.nonzero(observed.legal)
        max_moves -= len(row)
        if max_moves < 0 and levels:
            break
        reached, reward = rules.play(positions[row], action)
        _, first, merged = np.unique(rules.position_keys(reached), return_index=True, return_inverse=True)
        mover, positions = observed.to_play[row], reached[first]
        count, observed = len(observed.legal), rules.observe(positions)
        sign = np.where(observed.to_play[merged] == mover, _HASTE, -_HASTE)
        levels.append((count, row, reward, sign, merged))
    value = np.zeros(len(positions))
    for count, row, reward, sign, merged in reversed(levels):
        q_values = reward + sign * value[merged]
        value = np.full(count, -np.inf)
        np.maximum.at(value, row, q_values)
        value[value == -np.inf] = 0.0
    at_root = np.full(len(first_moves), np.nan)
    at_root[first_moves] = q_values
    return Solution(at_root, bool(observed.terminal.all()))
