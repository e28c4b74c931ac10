"""A deterministic search for the constant action that scores highest."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
from gymnasium import spaces

from whyrl.core.spaces.actions import ActionLayout, DiscretePart

Score = tuple[float, ...]
"""Compared entry by entry. Higher is better."""

_FIRST_FRACTIONS = (0.5, 0.0, 1.0, 0.25, 0.75, 0.125, 0.375, 0.625, 0.875)  # of the range of every entry
_RADII = (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128)  # of a move, as a fraction of an entry's range
_TRIALS_PER_ENTRY = 25  # about what the search needs
_MAX_TRIALS = 300


class _SearchEndedError(Exception):
    """No more actions may be tried."""


def zero_action(actions: ActionLayout) -> np.ndarray | None:
    """Return the row [width] whose every quantity is 0, or None if that does not mean doing nothing.

    It does not among unordered choices, where 0 is one like any other, nor outside the bounds of a Box.
    """
    choices = [part.leaf.space for part in actions.parts if isinstance(part, DiscretePart)]
    if any(isinstance(space, spaces.Discrete | spaces.MultiDiscrete) for space in choices):
        return None
    low, high = actions.bounds
    if (low > 0).any() or (high < 0).any():
        return None
    action = actions.from_env_values(np.zeros((1, len(low))))
    # A grid may have no value at 0. The tolerance is for the rounding of the scaled action.
    is_zero = np.abs(actions.to_env_values(action)) <= 1e-6 * (high - low)
    return action[0] if is_zero.all() else None


def expected_trials(actions: ActionLayout) -> int:
    """Return about how many actions a whole search tries."""
    distinct = math.inf if actions.num_continuous else math.prod(actions.discrete_sizes.tolist())
    return int(min(distinct, _TRIALS_PER_ENTRY * actions.width, _MAX_TRIALS))


def search_constant(actions: ActionLayout, score: Callable[[np.ndarray], Score | None]) -> np.ndarray | None:
    """Return the best action [width] that was found before `score` returned None.

    Return None if there was a choice of actions, and fewer than two were scored.
    """
    search = _Search(actions, score)
    with contextlib.suppress(_SearchEndedError):
        search.run()
    return search.best if len(search.scores) >= min(2, expected_trials(actions)) else None


class _Search:
    """A coarse scan, a compass search around the best action, and then every discrete value in turn."""

    def __init__(self, actions: ActionLayout, score: Callable[[np.ndarray], Score | None]) -> None:
        self._actions, self._score, self._sizes = actions, score, actions.discrete_sizes
        self._low = np.append(np.zeros(len(self._sizes)), -np.ones(actions.num_continuous))
        self._high = np.append(self._sizes - 1, np.ones(actions.num_continuous))
        self.scores: dict[tuple[float, ...], Score] = {}
        self.best = self._low

    def run(self) -> None:
        widths = self._high - self._low
        if (zero := zero_action(self._actions)) is not None:
            self._improves(zero)
        for fraction in _FIRST_FRACTIONS:
            self._improves(self._low + fraction * widths)
        for radius in _RADII:
            has_moved = True
            while has_moved:
                has_moved = False
                for direction in self._directions():
                    while self._improves(self.best + radius * widths * direction):
                        has_moved = True
        for entry, size in enumerate(self._sizes):  # Discrete values need not be in any order.
            for value in range(size):
                self._improves(np.where(np.arange(len(widths)) == entry, value, self.best))

    def _directions(self) -> Iterator[np.ndarray]:
        """Yield moves of all entries together, which quantities in a chain need, and then of each alone."""
        width = len(self.best)
        yield from (np.ones(width), -np.ones(width))
        for entry in range(width):
            yield from (sign * (np.arange(width) == entry) for sign in (1.0, -1.0))

    def _improves(self, action: np.ndarray) -> bool:
        """Score the nearest valid action unless it has been tried, and return whether it is the new best."""
        action = np.clip(action, self._low, self._high)
        action[: len(self._sizes)] = action[: len(self._sizes)].round()
        if tuple(action) in self.scores:
            return False
        score = self._score(action) if len(self.scores) < _MAX_TRIALS else None
        if score is None:
            raise _SearchEndedError
        is_best = not self.scores or score > self.scores[tuple(self.best)]
        self.scores[tuple(action)] = score
        if is_best:
            self.best = action
        return is_best
