"""Running predictors of both players' next throw, in the manner of Egnor's Iocaine Powder.

A method votes for the next throw of each player. The vote's score under rotation r is how well it has
foretold the opponent's throw when turned on by r. So an opponent that beats what it expects of me shows
as a high score of some vote on my throw, under rotation 1.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.core.state import stateful
from whyrl.envs.rps.game import NO_THROW, THROWS_PER_MATCH

_MINE, _THEIRS, _BOTH, _RESULTS = range(4)  # what a context is made of
_SYMBOLS = (3, 3, 9, 3)
_SUBJECTS = ("my throws", "their throws", "both throws", "the results")
_COUNTS, _SHIFTS, _MATCH, _REPEAT = range(4)  # kinds of method


class _Method(NamedTuple):
    kind: int
    context: int = _MINE
    order: int = 0  # how many throws the context spans, or how far back a repeat looks
    decay: float = 1.0  # of a context's counts, each time that it comes again

    def describe(self, whose: str) -> str:
        span = f"{self.order} of" if self.order > 1 else "of"
        after = f" after the last {span} {_SUBJECTS[self.context]}" if self.order else ""
        fading = f", fading by {self.decay:g}" if self.decay < 1 else ""
        return {
            _COUNTS: f"{whose} usual throw{after}{fading}",
            _SHIFTS: f"{whose} usual change of throw{after}{fading}",
            _MATCH: f"{whose} throw after the longest match of {_SUBJECTS[self.context]}",
            _REPEAT: f"{whose} last throw" if self.order == 1 else f"{whose} throw {self.order} back",
        }[self.kind]


METHODS = (
    *(_Method(_COUNTS, decay=decay) for decay in (1.0, 0.97, 0.8)),
    *(
        _Method(_COUNTS, context, order, decay)
        for context in (_MINE, _THEIRS)
        for order, decay in ((1, 1.0), (2, 1.0), (3, 1.0), (4, 1.0), (5, 0.9), (1, 0.85), (2, 0.7), (3, 0.6))
    ),
    *(
        _Method(_COUNTS, _BOTH, order, decay)
        for order, decay in ((1, 1.0), (2, 1.0), (3, 0.9), (1, 0.8), (2, 0.6))
    ),
    *(_Method(_SHIFTS, _RESULTS, order, decay) for order, decay in ((0, 0.99), (1, 0.97), (2, 0.9))),
    *(_Method(_MATCH, context) for context in (_MINE, _THEIRS, _BOTH)),
    *(_Method(_REPEAT, order=back) for back in (1, 2)),
)
PREDICTOR_NAMES = [method.describe(whose) for whose in ("my", "their") for method in METHODS]
NUM_PREDICTORS = len(PREDICTOR_NAMES)
SCORE_DECAYS = (0.5, 0.92, 0.995)
FEATURE_SHAPE = (1 + len(SCORE_DECAYS), 3, NUM_PREDICTORS)
"""Votes [throw, predictor], then for each decay the scores [rotation, predictor]. All lie in -1 to 1."""
FEATURE_SCALE = 127  # They are kept as bytes, since a replay holds them for every step.

_KIND, _CONTEXT, _ORDER = (np.array(column) for column in list(zip(*METHODS, strict=True))[:3])
_DECAY = np.array([method.decay for method in METHODS], np.float32)
_SIZES = np.where(_KIND < _MATCH, np.array(_SYMBOLS)[_CONTEXT] ** _ORDER, 0)
_FIRST_ROW = np.cumsum(_SIZES) - _SIZES
_SCORE_DECAY = np.array(SCORE_DECAYS, np.float32)
_SCORE_UNIT = (1.5 / np.sqrt(1 - _SCORE_DECAY**2)).astype(np.float32)  # four times what chance gives
_UNSEEN = -1


@stateful("counts", "rows", "past", "matched", "votes", "scores")
class Predictors:
    """For a batch of matches."""

    def __init__(self, matches: int) -> None:
        self.counts = np.zeros((matches, _SIZES.sum(), 2, 3), np.float32)  # [row, player, throw]
        self.rows = np.zeros((matches, len(METHODS)), np.int64)
        self.past = np.zeros((matches, len(_SYMBOLS), THROWS_PER_MATCH), np.int8)  # newest first
        self.matched = np.zeros((matches, 3, THROWS_PER_MATCH), np.int32)  # by how far back the match ends
        self.votes = np.zeros((matches, 3, NUM_PREDICTORS), np.float32)
        self.scores = np.zeros((matches, len(SCORE_DECAYS), 3, NUM_PREDICTORS), np.float32)

    def read(self, last: np.ndarray) -> np.ndarray:
        """[matches, *READINGS] after the `last` throws [matches, 2]. No throw begins a new match."""
        readings = np.empty((len(last), *FEATURE_SHAPE), np.int8)
        _read(last, self.counts, self.rows, self.past, self.matched, self.votes, self.scores, readings)
        return readings


@njit(cache=True, error_model="numpy")
def _read(
    last: np.ndarray,
    counts: np.ndarray,
    rows: np.ndarray,
    past: np.ndarray,
    matched: np.ndarray,
    votes: np.ndarray,
    scores: np.ndarray,
    readings: np.ndarray,
) -> None:
    for match in range(len(last)):
        mine, theirs = last[match, 0], last[match, 1]
        if mine == NO_THROW or theirs == NO_THROW:
            counts[match], past[match], matched[match], rows[match] = 0, _UNSEEN, 0, _UNSEEN
            votes[match], scores[match] = 0, 0
        else:
            _score(scores[match], votes[match], theirs)
            _count(counts[match], rows[match], past[match], mine, theirs)
            _remember(past[match], matched[match], mine, theirs)
        _vote(votes[match], counts[match], rows[match], past[match], matched[match])
        for throw in range(3):
            for predictor in range(NUM_PREDICTORS):
                readings[match, 0, throw, predictor] = np.int8(FEATURE_SCALE * votes[match, throw, predictor])
            for speed in range(len(_SCORE_DECAY)):
                for predictor in range(NUM_PREDICTORS):
                    score = scores[match, speed, throw, predictor]
                    squashed = np.float32(FEATURE_SCALE) * score / (_SCORE_UNIT[speed] + abs(score))
                    readings[match, 1 + speed, throw, predictor] = np.int8(squashed)


@njit(cache=True)
def _score(scores: np.ndarray, votes: np.ndarray, theirs: int) -> None:
    for speed in range(len(scores)):
        for rotation in range(3):
            score, vote = scores[speed, rotation], votes[(theirs - rotation) % 3]
            for predictor in range(NUM_PREDICTORS):
                score[predictor] = _SCORE_DECAY[speed] * score[predictor] + vote[predictor]


@njit(cache=True)
def _count(counts: np.ndarray, rows: np.ndarray, past: np.ndarray, mine: int, theirs: int) -> None:
    for method in range(len(rows)):
        row = rows[method]
        if row == _UNSEEN:
            continue
        for player in range(2):
            origin = past[player, 0] if _KIND[method] == _SHIFTS else 0
            for throw in range(3):
                counts[row, player, throw] *= _DECAY[method]
            throw = theirs if player else mine
            counts[row, player, (throw - origin) % 3] += 1


@njit(cache=True)
def _remember(past: np.ndarray, matched: np.ndarray, mine: int, theirs: int) -> None:
    for context, symbol in enumerate((mine, theirs, 3 * mine + theirs, (mine - theirs) % 3)):
        before, newest = past[context].copy(), np.int8(symbol)
        if context < len(matched):
            lengths = matched[context]
            for back in range(len(before)):
                lengths[back] = (lengths[back] + np.int32(1)) * np.int32(before[back] == newest)
        older = past[context, 1:]
        for back in range(len(older)):
            older[back] = before[back]
        past[context, 0] = newest


@njit(cache=True, error_model="numpy")
def _vote(
    votes: np.ndarray, counts: np.ndarray, rows: np.ndarray, past: np.ndarray, matched: np.ndarray
) -> None:
    votes[:] = 0
    for method in range(len(rows)):
        kind, context, order = _KIND[method], _CONTEXT[method], _ORDER[method]
        if kind >= _MATCH:
            back = order - 1 if kind == _REPEAT else _latest_longest(matched[context])
            for player in range(2):
                if back >= 0 and past[player, back] != _UNSEEN:
                    for throw in range(3):
                        votes[throw, player * len(rows) + method] = (throw == past[player, back]) - 1 / 3
        elif (order or kind == _SHIFTS) and past[context, max(order - 1, 0)] == _UNSEEN:
            rows[method] = _UNSEEN
        else:
            row = 0
            for back in range(order):
                row = _SYMBOLS[context] * row + past[context, back]
            rows[method] = row = _FIRST_ROW[method] + row
            for player in range(2):
                origin = past[player, 0] if kind == _SHIFTS else 0
                _vote_by_counts(votes, player * len(rows) + method, counts, row, player, origin)


@njit(cache=True, error_model="numpy", inline="always")
def _vote_by_counts(
    votes: np.ndarray, predictor: int, counts: np.ndarray, row: int, player: int, origin: int
) -> None:
    """Half is for the commonest throw and half in proportion, as some opponents go by each."""
    first, second, third = counts[row, player, 0], counts[row, player, 1], counts[row, player, 2]
    most, least = max(first, second, third), min(first, second, third)
    if most > least:
        mean, tied = (
            (first + second + third) / 3,
            int(first == most) + int(second == most) + int(third == most),
        )
        for throw, count in enumerate((first, second, third)):
            commonest, in_proportion = (count == most) / tied - 1 / 3, (count - mean) / (most - least)
            votes[(throw + origin) % 3, predictor] = (commonest + in_proportion) / 2


@njit(cache=True)
def _latest_longest(lengths: np.ndarray) -> np.int64 | int:
    """How far back the throw lies that followed it, or -1. One maximum finds both, and it vectorises."""
    best = np.int32(0)
    for back in range(len(lengths)):
        best = max(best, np.int32((lengths[back] << 10) - back))
    return np.int64(-best) % 1024 if best else -1
