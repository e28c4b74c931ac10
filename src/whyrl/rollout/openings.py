"""Varied openings, without which two players that never vary would play the same two games over and over."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from whyrl.core.rules import Rules, sample_legal_actions
from whyrl.search.minimax import minimax

_LONGEST = 8
_TRIES_FOR_EACH = 8
_LOOK_AHEAD_MOVES, _REPLAYED_LOOK_AHEAD_MOVES = 4000, 400


class Openings(NamedTuple):
    positions: np.ndarray
    moves: list[list[int]]
    returns: np.ndarray  # what seat 0 has earned on the way


def sample_openings(rules: Rules, games: int, *, seed: int, length: int | None = None) -> Openings:
    """One for each pair of games: random, different, and as short as that allows or of this `length`.

    Those that a short look ahead shows to be decided are left out, unless all are. Too few are repeated.
    """
    count = (games + 1) // 2
    rng, tries = np.random.default_rng(seed), _TRIES_FOR_EACH * count + 100
    lines = Openings(rules.start([seed]).repeat(tries, 0), [[] for _ in range(tries)], np.zeros(tries))
    tried: list[Openings] = []
    fair: list[Openings] = []
    for made in range(1, (_LONGEST if length is None else length) + 1):
        if (longer := _extended(rules, lines, rng)) is None:
            break
        lines = longer
        if length is None or made == length:
            tried.append(_distinct(rules, lines))
            if len(tried[-1].moves) >= count:
                fair.append(_undecided(rules, tried[-1], count))
                if len(fair[-1].moves) == count:
                    break
    most_varied = max(tried or [_distinct(rules, lines)], key=_size)
    chosen = max(fair or [_undecided(rules, most_varied, count)], key=_size)
    chosen = chosen if chosen.moves else most_varied
    return _taken(chosen, [index % len(chosen.moves) for index in range(count)])


def _extended(rules: Rules, lines: Openings, rng: np.random.Generator) -> Openings | None:
    observed = rules.observe(lines.positions)
    action = sample_legal_actions(observed.legal, rng)
    positions, reward = rules.play(lines.positions, action)
    moves = [[*so_far, move] for so_far, move in zip(lines.moves, action.tolist(), strict=True)]
    longer = Openings(positions, moves, lines.returns + np.where(observed.to_play, -reward, reward))
    going_on = np.flatnonzero(~rules.observe(positions).terminal & ~rules.is_truncated(positions)).tolist()
    return _taken(longer, going_on) if going_on else None


def _distinct(rules: Rules, lines: Openings) -> Openings:
    return _taken(lines, sorted(np.unique(rules.position_keys(lines.positions), return_index=True)[1]))


def _undecided(rules: Rules, lines: Openings, most: int) -> Openings:
    most_moves = _REPLAYED_LOOK_AHEAD_MOVES if rules.replays_moves else _LOOK_AHEAD_MOVES

    def is_level(row: int) -> bool:
        solution = minimax(rules, lines.positions[row : row + 1], max_moves=most_moves)
        return bool(abs(np.nanmax(solution.q_values)) < 0.5)

    return _taken(lines, list(islice(filter(is_level, range(len(lines.moves))), most)))


def _size(lines: Openings) -> int:
    return len(lines.moves)


def _taken(lines: Openings, rows: list[int]) -> Openings:
    return Openings(lines.positions[rows], [lines.moves[row] for row in rows], lines.returns[rows])
