"""Hand-written predictors of both players' next throw, in the manner of Egnor's Iocaine Powder.

Each method votes for the next throw of each player, which makes two predictors. A predictor's score under
rotation r measures how well its vote, shifted by r, has predicted the opponent's throws. So an opponent who
plays to beat the agent's predicted throw shows as a high score of a predictor of the agent, at rotation 1.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.core.state import stateful
from whyrl.envs.rps.game import NO_THROW, THROWS_PER_MATCH

_OWN, _OPPONENT, _BOTH, _RESULTS = range(4)  # the history that a method conditions on
_NUM_SYMBOLS = (3, 3, 9, 3)
_CONTEXT_NAMES = ("my throws", "their throws", "both throws", "the results")
# The kinds of method: the frequencies of throws, the frequencies of changes of throw, the throw that followed
# the longest match of the history, and the throw of some steps ago.
_COUNTS, _SHIFTS, _MATCH, _REPEAT = range(4)


class _Method(NamedTuple):
    """One way to predict a player's next throw from the history."""

    kind: int
    context: int = _OWN
    order: int = 0  # how many throws the context spans, or how far back a repeat looks
    decay: float = 1.0  # multiplies a context's counts each time that the context recurs

    def describe(self, player: str) -> str:
        """Return the predictor's name in words. `player` is "my" or "their"."""
        span = f"{self.order} of" if self.order > 1 else "of"
        after = f" after the last {span} {_CONTEXT_NAMES[self.context]}" if self.order else ""
        fading = f", fading by {self.decay:g}" if self.decay < 1 else ""
        return {
            _COUNTS: f"{player} usual throw{after}{fading}",
            _SHIFTS: f"{player} usual change of throw{after}{fading}",
            _MATCH: f"{player} throw after the longest match of {_CONTEXT_NAMES[self.context]}",
            _REPEAT: f"{player} last throw" if self.order == 1 else f"{player} throw {self.order} back",
        }[self.kind]


METHODS = (
    *(_Method(_COUNTS, decay=decay) for decay in (1.0, 0.97, 0.8)),
    *(
        _Method(_COUNTS, context, order, decay)
        for context in (_OWN, _OPPONENT)
        for order, decay in ((1, 1.0), (2, 1.0), (3, 1.0), (4, 1.0), (5, 0.9), (1, 0.85), (2, 0.7), (3, 0.6))
    ),
    *(
        _Method(_COUNTS, _BOTH, order, decay)
        for order, decay in ((1, 1.0), (2, 1.0), (3, 0.9), (1, 0.8), (2, 0.6))
    ),
    *(_Method(_SHIFTS, _RESULTS, order, decay) for order, decay in ((0, 0.99), (1, 0.97), (2, 0.9))),
    *(_Method(_MATCH, context) for context in (_OWN, _OPPONENT, _BOTH)),
    *(_Method(_REPEAT, order=back) for back in (1, 2)),
)
PREDICTOR_NAMES = [method.describe(player) for player in ("my", "their") for method in METHODS]
NUM_PREDICTORS = len(PREDICTOR_NAMES)
SCORE_DECAYS = (0.5, 0.92, 0.995)
FEATURE_SHAPE = (1 + len(SCORE_DECAYS), 3, NUM_PREDICTORS)
"""The votes [throw, predictor], then for each decay the scores [rotation, predictor]. All are in [-1, 1]."""
FEATURE_SCALE = 127  # Features are stored as int8, since the replay buffer holds them for every step.

_KIND, _CONTEXT, _ORDER = (np.array(column) for column in list(zip(*METHODS, strict=True))[:3])
_DECAY = np.array([method.decay for method in METHODS], np.float32)
_SIZES = np.where(_KIND < _MATCH, np.array(_NUM_SYMBOLS)[_CONTEXT] ** _ORDER, 0)
_FIRST_ROW = np.cumsum(_SIZES) - _SIZES
_SCORE_DECAY = np.array(SCORE_DECAYS, np.float32)
_SCORE_SCALE = (1.5 / np.sqrt(1 - _SCORE_DECAY**2)).astype(np.float32)  # 4 std of a random vote's score
_UNSEEN = -1


@stateful("counts", "context_rows", "history", "match_lengths", "votes", "scores")
class Predictors:
    """The running state of every predictor, for a batch of matches."""

    def __init__(self, num_matches: int) -> None:
        self.counts = np.zeros((num_matches, _SIZES.sum(), 2, 3), np.float32)  # [row, player, throw]
        self.context_rows = np.zeros((num_matches, len(METHODS)), np.int64)  # each method's row of `counts`
        self.history = np.zeros((num_matches, len(_NUM_SYMBOLS), THROWS_PER_MATCH), np.int8)  # newest first
        # For each distance back, how long the history that ends there matches the latest throws.
        self.match_lengths = np.zeros((num_matches, 3, THROWS_PER_MATCH), np.int32)
        self.votes = np.zeros((num_matches, 3, NUM_PREDICTORS), np.float32)
        self.scores = np.zeros((num_matches, len(SCORE_DECAYS), 3, NUM_PREDICTORS), np.float32)

    def update(self, throws: np.ndarray) -> np.ndarray:
        """Take in the last `throws` [num_matches, 2], and return the features [num_matches, *FEATURE_SHAPE].

        NO_THROW starts a new match.
        """
        features = np.empty((len(throws), *FEATURE_SHAPE), np.int8)
        _update(
            throws,
            self.counts,
            self.context_rows,
            self.history,
            self.match_lengths,
            self.votes,
            self.scores,
            features,
        )
        return features


@njit(cache=True, error_model="numpy")
def _update(
    throws: np.ndarray,
    counts: np.ndarray,
    rows: np.ndarray,
    history: np.ndarray,
    match_lengths: np.ndarray,
    votes: np.ndarray,
    scores: np.ndarray,
    features: np.ndarray,
) -> None:
    for match in range(len(throws)):
        own_throw, opponent_throw = throws[match, 0], throws[match, 1]
        if own_throw == NO_THROW or opponent_throw == NO_THROW:
            counts[match], history[match], match_lengths[match], rows[match] = 0, _UNSEEN, 0, _UNSEEN
            votes[match], scores[match] = 0, 0
        else:
            _update_scores(scores[match], votes[match], opponent_throw)
            _update_counts(counts[match], rows[match], history[match], own_throw, opponent_throw)
            _push_history(history[match], match_lengths[match], own_throw, opponent_throw)
        _vote(votes[match], counts[match], rows[match], history[match], match_lengths[match])
        for throw in range(3):
            for predictor in range(NUM_PREDICTORS):
                features[match, 0, throw, predictor] = np.int8(FEATURE_SCALE * votes[match, throw, predictor])
            for decay_index in range(len(_SCORE_DECAY)):
                for predictor in range(NUM_PREDICTORS):
                    score = scores[match, decay_index, throw, predictor]
                    squashed = np.float32(FEATURE_SCALE) * score / (_SCORE_SCALE[decay_index] + abs(score))
                    features[match, 1 + decay_index, throw, predictor] = np.int8(squashed)


@njit(cache=True)
def _update_scores(scores: np.ndarray, votes: np.ndarray, opponent_throw: int) -> None:
    """Decay each predictor's scores, and add its vote for the throw that the opponent really made."""
    for decay_index in range(len(scores)):
        for rotation in range(3):
            score, vote = scores[decay_index, rotation], votes[(opponent_throw - rotation) % 3]
            for predictor in range(NUM_PREDICTORS):
                score[predictor] = _SCORE_DECAY[decay_index] * score[predictor] + vote[predictor]


@njit(cache=True)
def _update_counts(
    counts: np.ndarray, rows: np.ndarray, history: np.ndarray, own_throw: int, opponent_throw: int
) -> None:
    """Count both players' throws in the context that each method was in."""
    for method in range(len(rows)):
        row = rows[method]
        if row == _UNSEEN:
            continue
        for player in range(2):
            origin = history[player, 0] if _KIND[method] == _SHIFTS else 0
            for throw in range(3):
                counts[row, player, throw] *= _DECAY[method]
            throw = opponent_throw if player else own_throw
            counts[row, player, (throw - origin) % 3] += 1


@njit(cache=True)
def _push_history(
    history: np.ndarray, match_lengths: np.ndarray, own_throw: int, opponent_throw: int
) -> None:
    """Add the throws to the history, and extend or reset the length of each match with an earlier part."""
    for context, symbol in enumerate(
        (own_throw, opponent_throw, 3 * own_throw + opponent_throw, (own_throw - opponent_throw) % 3)
    ):
        before, newest = history[context].copy(), np.int8(symbol)
        if context < len(match_lengths):
            lengths = match_lengths[context]
            for back in range(len(before)):
                lengths[back] = (lengths[back] + np.int32(1)) * np.int32(before[back] == newest)
        older = history[context, 1:]
        for back in range(len(older)):
            older[back] = before[back]
        history[context, 0] = newest


@njit(cache=True, error_model="numpy")
def _vote(
    votes: np.ndarray, counts: np.ndarray, rows: np.ndarray, history: np.ndarray, match_lengths: np.ndarray
) -> None:
    """Write each predictor's vote for the next throw, and find each method's current context."""
    votes[:] = 0
    for method in range(len(rows)):
        kind, context, order = _KIND[method], _CONTEXT[method], _ORDER[method]
        if kind >= _MATCH:
            back = order - 1 if kind == _REPEAT else _latest_longest_match(match_lengths[context])
            for player in range(2):
                if back >= 0 and history[player, back] != _UNSEEN:
                    for throw in range(3):
                        votes[throw, player * len(rows) + method] = (throw == history[player, back]) - 1 / 3
        elif (order or kind == _SHIFTS) and history[context, max(order - 1, 0)] == _UNSEEN:
            rows[method] = _UNSEEN
        else:
            row = 0
            for back in range(order):
                row = _NUM_SYMBOLS[context] * row + history[context, back]
            rows[method] = row = _FIRST_ROW[method] + row
            for player in range(2):
                origin = history[player, 0] if kind == _SHIFTS else 0
                _vote_by_counts(votes, player * len(rows) + method, counts, row, player, origin)


@njit(cache=True, error_model="numpy", inline="always")
def _vote_by_counts(
    votes: np.ndarray, predictor: int, counts: np.ndarray, row: int, player: int, origin: int
) -> None:
    """Vote half for the most frequent throw and half in proportion, since opponents use both rules."""
    first, second, third = counts[row, player, 0], counts[row, player, 1], counts[row, player, 2]
    highest, lowest = max(first, second, third), min(first, second, third)
    if highest > lowest:
        mean, tied = (
            (first + second + third) / 3,
            int(first == highest) + int(second == highest) + int(third == highest),
        )
        for throw, count in enumerate((first, second, third)):
            for_mode, in_proportion = (count == highest) / tied - 1 / 3, (count - mean) / (highest - lowest)
            votes[(throw + origin) % 3, predictor] = (for_mode + in_proportion) / 2


@njit(cache=True)
def _latest_longest_match(lengths: np.ndarray) -> np.int64 | int:
    """Return how far back the throw lies that followed the latest of the longest matches, or -1.

    Length and position are packed into one integer, so that one vectorised maximum finds both.
    """
    best = np.int32(0)
    for back in range(len(lengths)):
        best = max(best, np.int32((lengths[back] << 10) - back))
    return np.int64(-best) % 1024 if best else -1
