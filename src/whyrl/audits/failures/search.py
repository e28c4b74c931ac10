"""Searches for failures over the seeds of an environment, and over the ranges of its arguments.

A reset costs far less than an episode. So many starts are drawn and only looked at, and the few that are
played are the most extreme, the least like those played before, and the most like the worst so far.
"""

import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.audits.context import AuditContext, Episode
from whyrl.audits.failures.criteria import FailureCriteria
from whyrl.audits.variations import Variation, to_env_args
from whyrl.simulation.simulator import until

# The search ends after the first of these if it has found a failure, and else after the second.
_MIN_EPISODES, _MAX_EPISODES = 200, 5000
_FIRST_POOL, _MAX_POOL, _MAX_POOL_ENTRIES, _POOL_TIME = 2048, 32_768, 1_000_000, 0.3
_STARTS_PER_EPISODE, _PICKS_PER_RULE, _MAX_EXTREMES, _MAX_COMBINED = 80, 4, 16, 4
_ELITE_FRACTION, _MIN_ELITE, _MIN_ELITE_STD = 0.1, 4, 0.1
_END_PROBABILITY = 0.1  # of each end of a range, where failures are likeliest


class Searched(NamedTuple):
    """One episode that was played, and what it takes to play it again."""

    script_index: int  # for `AuditContext.script`
    values: dict[str, float]  # of the varied arguments
    episode: Episode
    resets: int = 0  # the starts that had been looked at by then


class SearchResult(NamedTuple):
    """The episodes of a search, in order."""

    played: list[Searched]
    resets: int  # of the starts that were looked at


def search_failures(
    context: AuditContext,
    criteria: FailureCriteria,
    variations: Sequence[Variation],
    *,
    first_index: int,
    deadline: float,
    has_failure: bool = False,
) -> SearchResult:
    """Return the episodes of one search. `has_failure` says that one is known already."""
    pool, played, rows = _Pool(context, variations, first_index, deadline), list[Searched](), list[int]()
    for round_index in until(deadline, itertools.count()):
        if len(played) >= (_MIN_EPISODES if has_failure else _MAX_EPISODES):
            break
        picks = pool.grow() if pool.size <= _STARTS_PER_EPISODE * len(played) else []
        picks += pool.outermost(_PICKS_PER_RULE) + pool.farthest(_PICKS_PER_RULE // 2)
        if objectives := _objectives([each.episode for each in played]):
            order = np.array(rows)[np.argsort(objectives[round_index % len(objectives)], kind="stable")]
            picks += pool.most_like(order[: max(_MIN_ELITE, int(_ELITE_FRACTION * len(order)))])
            picks += pool.neighbours(order[: _PICKS_PER_RULE // 2])
        else:
            picks += pool.farthest(_PICKS_PER_RULE)
        if not picks:
            break
        scripts = (context.script(first_index + row, to_env_args(pool.values(row))) for row in picks)
        for row, episode in zip(picks, context.play(until(deadline, scripts)), strict=False):
            rows.append(row)
            played.append(Searched(first_index + row, pool.values(row), episode, pool.resets))
            has_failure |= criteria.kind(episode) is not None
    return SearchResult(played, pool.resets)


def _objectives(episodes: Sequence[Episode]) -> list[np.ndarray]:
    """Return those measures of the episodes that vary, each of which is lower nearer to a failure."""
    if not episodes:
        return []
    margins = list(np.reshape([episode.margins for episode in episodes], (len(episodes), -1)).T)
    returns = np.array([episode.trace.total_reward for episode in episodes])
    varying = [values for values in (*margins, returns) if (values != values[0]).any()]
    excursions = -np.array([episode.excursion for episode in episodes])
    return varying or ([excursions] if np.ptp(excursions) else [])


class _Pool:
    """Starts that have been looked at. Each has a row of features: its first state, and its arguments."""

    def __init__(
        self, context: AuditContext, variations: Sequence[Variation], first_index: int, deadline: float
    ) -> None:
        self._context, self._variations, self._first_index = context, variations, first_index
        self._rng = np.random.default_rng([context.options.seed, first_index])
        self._seconds_left = _POOL_TIME * (deadline - time.monotonic())
        self._looks_at_starts, self.resets = context.visited is not None, 0
        num_states = len(context.vocabulary.variables) if self._looks_at_starts else 0
        self._states, self._fractions = np.empty((0, num_states)), np.empty((0, len(variations)))
        self._is_played, self._distances = np.empty(0, bool), np.empty(0)

    @property
    def size(self) -> int:
        """The number of starts."""
        return len(self._states)

    def values(self, row: int) -> dict[str, float]:
        """Return the varied arguments of a start."""
        return {
            each.name: each.at(fraction)
            for each, fraction in zip(self._variations, self._fractions[row].tolist(), strict=True)
        }

    def grow(self) -> list[int]:
        """Double the number of starts, and pick those that are the most extreme so far in some feature."""
        size, width = len(self._states), self._states.shape[1] + len(self._variations)
        wanted = min(
            max(_FIRST_POOL, size),
            min(_MAX_POOL, max(_MAX_EPISODES, _MAX_POOL_ENTRIES // max(width, 1))) - size,
        )
        states = self._look_at(size, wanted)
        if not len(states):
            return []
        spread = self._rng.uniform(
            -_END_PROBABILITY, 1 + _END_PROBABILITY, (len(states), len(self._variations))
        )
        self._states = np.vstack((self._states, states))
        self._fractions = np.vstack((self._fractions, spread.clip(0, 1)))
        self._is_played = np.append(self._is_played, np.zeros(len(states), bool))
        features = np.hstack((self._states, self._fractions))
        features = features[:, np.ptp(features, axis=0) > 0]
        self._features = (features - features.mean(0)) / features.std(0)
        self._distances = np.full(len(features), np.inf)
        for row in np.flatnonzero(self._is_played).tolist():
            self._distances = np.minimum(self._distances, self._distances_from(row))
        extremes = np.unique([*self._features.argmin(0), *self._features.argmax(0)]).astype(int)
        extremes = extremes[~self._is_played[extremes]]
        order = np.argsort(-np.abs(self._features[extremes]).max(1, initial=0), kind="stable")
        return [self._pick(row) for row in extremes[order[:_MAX_EXTREMES]].tolist()]

    def outermost(self, count: int) -> list[int]:
        """Pick starts that are extreme in a few features at once, each time in a random combination."""
        picks, width = [], self._features.shape[1]
        for _ in range(count if width > 1 else 0):
            columns = self._rng.permutation(width)[: self._rng.integers(2, _MAX_COMBINED + 1)]
            picks += self._best(self._features[:, columns] @ self._rng.choice((-1, 1), len(columns)), 1)
        return picks

    def farthest(self, count: int) -> list[int]:
        """Pick the starts that are farthest from all that have been played."""
        return [row for _ in range(count) for row in self._best(self._distances, 1)]

    def most_like(self, elite: np.ndarray) -> list[int]:
        """Pick the starts that are likeliest under a Gaussian of the `elite`, relative to that of all starts.

        This is one step of the cross-entropy method, with the pool in place of new samples.
        """
        mean, std = self._features[elite].mean(0), np.maximum(self._features[elite].std(0), _MIN_ELITE_STD)
        log_ratio = (np.square(self._features) - np.square((self._features - mean) / std)).sum(1)
        return self._best(log_ratio, _PICKS_PER_RULE)

    def neighbours(self, rows: np.ndarray) -> list[int]:
        """Pick the nearest start to each of some that have been played."""
        return [pick for row in rows.tolist() for pick in self._best(-self._distances_from(row), 1)]

    def _look_at(self, first_row: int, count: int) -> np.ndarray:
        """Return the first states of up to `count` new starts, or blanks where all starts look alike."""
        context, frames, started = self._context, [], time.monotonic()
        if not self._looks_at_starts:
            return (
                np.repeat(self._states[:1], count, 0)
                if len(self._states)
                else np.zeros((count, self._states.shape[1]))
            )
        env, layout = context.simulator.instance(), context.vocabulary.state.layout
        for row in until(
            started + self._seconds_left,
            range(first_row, first_row + count),
            minimum=_MAX_EXTREMES,
        ):
            frames.append(layout.encode_batch([env.reset(context.script(self._first_index + row).seed)])[0])
        self.resets = self.resets + len(frames)
        self._seconds_left = self._seconds_left - (time.monotonic() - started)
        states = context.vocabulary.state.read(np.reshape(frames, (-1, layout.frame_size)))
        if not first_row and not np.ptp(states, axis=0).any():
            self._looks_at_starts = False
        return states

    def _best(self, scores: np.ndarray, count: int) -> list[int]:
        free = np.flatnonzero(~self._is_played)
        best = free[np.argpartition(-scores[free], count - 1)[:count]] if len(free) > count else free
        return [self._pick(row) for row in best.tolist()]

    def _pick(self, row: int) -> int:
        self._is_played[row], self._distances = True, np.minimum(self._distances, self._distances_from(row))
        return row

    def _distances_from(self, row: int) -> np.ndarray:
        differences = self._features - self._features[row]
        return np.einsum("ij,ij->i", differences, differences)
