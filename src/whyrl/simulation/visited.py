"""A sample of the states that a policy visits, and the distance of any state from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.variables import Variable
from whyrl.simulation.episodes import Trace
from whyrl.simulation.vocabulary import Vocabulary

# A state is novel if it is _NOVELTY_FACTOR times as far from the data as this quantile of the data itself.
_NUM_REFERENCE_STATES, _REFERENCE_QUANTILE, _NOVELTY_FACTOR = 100, 0.99, 2.0
_BLOCK_STEPS = 10


class VisitedStates(NamedTuple):
    """Steps of real episodes, with a row for each."""

    obs: np.ndarray
    legal: np.ndarray
    elapsed: np.ndarray
    state: np.ndarray  # [rows, variables]
    action: np.ndarray  # [rows, action width]
    block: np.ndarray  # Consecutive steps, which are alike, share a number.

    @staticmethod
    def of(traces: Sequence[Trace], vocabulary: Vocabulary, *, max_rows: int) -> "VisitedStates":
        """Return up to `max_rows` of the steps of some episodes, chosen at random."""
        elapsed = np.concatenate([trace.script.start + np.arange(trace.length) for trace in traces])
        rows = np.sort(np.random.default_rng(0).permutation(len(elapsed))[:max_rows])
        obs = np.concatenate([trace.obs[:-1] for trace in traces])[rows]
        actions = [action for trace in traces for action in trace.actions]
        return VisitedStates(
            obs,
            np.concatenate([trace.legal[:-1] for trace in traces])[rows],
            elapsed[rows],
            vocabulary.state.read(obs),
            vocabulary.actions.encode([actions[row] for row in rows]),
            rows // _BLOCK_STEPS,
        )

    def select(self, rows: np.ndarray | slice) -> "VisitedStates":
        """Return some of the rows."""
        return VisitedStates(*(column[rows] for column in self))


class NoveltyDetector:
    """Detects rows that are unlike some known ones, by nearest-neighbour distance.

    Distances are in standard deviations, and two different categories are 1 apart. Known rows of the same
    `block` are not each other's neighbours, since consecutive steps are nearer than new states will be.
    """

    def __init__(self, variables: Sequence[Variable], known: np.ndarray, block: np.ndarray) -> None:
        self._is_categorical = np.array([variable.num_classes > 0 for variable in variables])
        self.known, self.std = known, np.where(np.ptp(known, axis=0) > 0, known.std(0), 1.0)
        # If all variables are categorical, any row that was never seen is novel.
        self._max_distance = 0.0
        if not self._is_categorical.all() and np.ptp(block):
            references = range(0, len(known), max(1, len(known) // _NUM_REFERENCE_STATES))
            distances = [self.distances(known[row])[block != block[row]].min() for row in references]
            self._max_distance = _NOVELTY_FACTOR * float(np.quantile(distances, _REFERENCE_QUANTILE))

    def differences(self, rows: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Return the size of the difference in each variable between `rows` and `row`."""
        return np.where(self._is_categorical, rows != row, np.abs(rows - row) / self.std)

    def distances(self, row: np.ndarray) -> np.ndarray:
        """Return the Euclidean distance of `row` from each known row."""
        return np.linalg.norm(self.differences(self.known, row), axis=1)

    def novelty(self, row: np.ndarray) -> tuple[int, float] | None:
        """Return None if `row` is like a known one.

        Otherwise return its most unusual variable, and that variable's value in the nearest known row.
        """
        distances = self.distances(row)
        nearest = self.known[distances.argmin()]
        if distances.min() <= self._max_distance:
            return None
        column = int(self.differences(nearest, row).argmax())
        return column, float(nearest[column])
