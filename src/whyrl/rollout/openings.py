"""Random openings, without which two deterministic players would play the same two games again and again."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from whyrl.core.rules import Rules, sample_legal_actions
from whyrl.core.seeding import SEED_LIMIT
from whyrl.search.minimax import minimax

_MAX_LENGTH = 8
_CANDIDATES_PER_OPENING = 8
# The moves that minimax may try to see whether an opening is decided. Replaying a game makes each one slow.
_MINIMAX_MOVES, _MINIMAX_MOVES_IF_REPLAYED = 4000, 400


class Openings(NamedTuple):
    """Some positions early in a game, and the moves that led to each."""

    positions: np.ndarray
    moves: list[list[int]]
    returns: np.ndarray  # [openings] the first player's rewards so far

    @property
    def size(self) -> int:
        """The number of openings."""
        return len(self.moves)

    def select(self, rows: list[int]) -> "Openings":
        """Return the openings in these rows."""
        return Openings(self.positions[rows], [self.moves[row] for row in rows], self.returns[rows])


def sample_openings(rules: Rules, games: int, *, seed: int, length: int | None = None) -> Openings:
    """Return a distinct random opening for each pair of games.

    They have `length` moves, or else as few as will make enough of them. Openings that a short search shows
    to be won or lost are left out, unless all are. If there are too few, some are repeated.

    In a game with chance, each pair has dice of its own, and so needs no random move.
    """
    count = (games + 1) // 2
    if rules.chance:
        return _with_own_dice(rules, count, seed, length or 0)
    rng, num_candidates = np.random.default_rng(seed), _CANDIDATES_PER_OPENING * count + 100
    start = rules.start([seed]).repeat(num_candidates, 0)
    candidates = Openings(start, [[] for _ in range(num_candidates)], np.zeros(num_candidates))
    distinct_by_length: list[Openings] = []
    undecided_by_length: list[Openings] = []
    for num_moves in range(1, (_MAX_LENGTH if length is None else length) + 1):
        longer = _add_random_move(rules, candidates, rng)
        if not longer.size:
            break
        candidates = longer
        if length is not None and num_moves < length:
            continue
        distinct_by_length.append(_distinct(rules, candidates))
        if distinct_by_length[-1].size >= count:
            undecided_by_length.append(_undecided(rules, distinct_by_length[-1], count))
            if undecided_by_length[-1].size == count:
                break
    distinct = _largest(distinct_by_length or [_distinct(rules, candidates)])
    undecided = _largest(undecided_by_length or [_undecided(rules, distinct, count)])
    openings = undecided if undecided.size else distinct
    return openings.select([index % openings.size for index in range(count)])


def dice_seeds(seed: int, count: int) -> list[int]:
    """Return the seed that starts each opening of a game with chance."""
    return [(seed + index) % SEED_LIMIT for index in range(count)]


def _with_own_dice(rules: Rules, count: int, seed: int, length: int) -> Openings:
    """Return the starts of consecutive seeds, each after `length` random moves if its game lasts so long."""
    seeds, rng = dice_seeds(seed, count), np.random.default_rng([seed, 1])
    openings = Openings(rules.start(seeds), [[] for _ in seeds], np.zeros(count))
    for index in range(count if length else 0):
        opening = openings.select([index])
        for _ in range(length):
            opening = longer if (longer := _add_random_move(rules, opening, rng)).size else opening
        openings.positions[index], openings.returns[index] = opening.positions[0], opening.returns[0]
        openings.moves[index] = opening.moves[0]
    return openings


def _add_random_move(rules: Rules, openings: Openings, rng: np.random.Generator) -> Openings:
    """Return the openings one random move later, without those whose game has ended."""
    observed = rules.observe(openings.positions)
    action = sample_legal_actions(observed.legal, rng)
    positions, reward = rules.play(openings.positions, action)
    moves = [[*history, move] for history, move in zip(openings.moves, action.tolist(), strict=True)]
    longer = Openings(positions, moves, openings.returns + np.where(observed.to_play, -reward, reward))
    in_progress = ~rules.observe(positions).terminal & ~rules.is_truncated(positions)
    return longer.select(np.flatnonzero(in_progress).tolist())


def _distinct(rules: Rules, openings: Openings) -> Openings:
    _, first_rows = np.unique(rules.position_keys(openings.positions), return_index=True)
    return openings.select(sorted(first_rows))


def _undecided(rules: Rules, openings: Openings, limit: int) -> Openings:
    """Return up to `limit` openings in which a short search finds no forced win or loss."""
    max_moves = _MINIMAX_MOVES_IF_REPLAYED if rules.replays_moves else _MINIMAX_MOVES

    def is_undecided(row: int) -> bool:
        solution = minimax(rules, openings.positions[row : row + 1], max_moves=max_moves)
        return bool(abs(np.nanmax(solution.q_values)) < 0.5)

    return openings.select(list(islice(filter(is_undecided, range(openings.size)), limit)))


def _largest(alternatives: list[Openings]) -> Openings:
    return max(alternatives, key=lambda openings: openings.size)
