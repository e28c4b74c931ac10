"""Improves a tree where its episodes fail, one change at a time.

Imitation counts every state alike, but a few decide an episode, as those before a touchdown do. So a change
refits one small part of the tree with extra weight on the last steps of the worst episodes. It is kept only
if the episodes that it alters then earn more.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.audits.rules.fitting import TreeFitter
from whyrl.audits.rules.labels import Labels
from whyrl.audits.rules.tree import Split, Tree, count_leaves, nodes_with_rows, predict, replaced, simplified
from whyrl.simulation.episodes import Trace

_WINDOWS = (0.05, 0.1, 0.25, 1.0)  # the weighted last part of an episode, as fractions of the mean length
_BASE_WEIGHTS = (0.1, 0.3, 1.0)  # of all the states, relative to those
_ROWS_PER_FIT, _MIN_ROWS, _MAX_REFITTED, _MAX_ROWS_PER_EPISODE = 5000, 20, 6, 400
# After so many episodes, a change is dropped unless its gain is at least so many standard errors.
_RACE = ((8, -0.3), (16, 0.0), (32, 0.3), (64, 0.7), (10**9, 1.0))
_SHIFT_SHARE, _SHIFT_STD = 0.35, 0.5
_PATIENCE = 60  # changes in a row that are dropped


class Repairer:
    """Holds a tree and its episodes. `play(tree, indices)` returns the recorded episodes of some seeds."""

    def __init__(
        self,
        context: AuditContext,
        fitter: TreeFitter,
        tree: Tree,
        play: Callable[[Tree, Sequence[int]], list[Trace]],
        *,
        episodes: range,
    ) -> None:
        self._context, self._fitter, self._play, self.tree = context, fitter, play, tree
        self._rng = np.random.default_rng([context.options.seed, episodes.start])
        self._traces = play(tree, episodes)
        self._seed_indices = episodes
        self._labels_by_episode = list(map(self._label, self._traces))
        self._gather()

    def improve(self, deadline: float) -> Tree:
        """Try changes until none has helped for a while, and return the tree."""
        dropped = 0
        while dropped < _PATIENCE and time.monotonic() < deadline and np.ptp(self.returns):
            dropped = 0 if self._race(self._propose()) else dropped + 1
        return self.tree

    def _propose(self) -> Tree:
        fitter, rng, tree = self._fitter, self._rng, self.tree
        window = max(1, rng.choice(_WINDOWS) * self._lengths.mean())
        losses = np.square((np.quantile(self.returns, 0.9) - self.returns).clip(0))[self._episode]
        weights = losses * (self._steps_left < window) / np.minimum(self._lengths[self._episode], window)
        base = rng.choice(_BASE_WEIGHTS) / self._lengths[self._episode] / len(self.returns)
        weights = weights / (weights.sum() or 1) + base
        labels = self._labels.select(rng.choice(len(weights), _ROWS_PER_FIT, p=weights / weights.sum()))

        if rng.random() < _SHIFT_SHARE:
            return self._with_shifted_thresholds(labels)
        costs = fitter.costs(tree, labels)
        parts = [
            each
            for each in nodes_with_rows(tree, labels.state)
            if count_leaves(each[1]) <= 3 and len(each[2]) > _MIN_ROWS
        ]
        options, gains = [], []
        for index in np.argsort([-costs[rows].sum() * rng.random() for _, _, rows in parts])[:_MAX_REFITTED]:
            path, node, rows = parts[index]
            part = labels.select(rows)
            refitted = fitter.fit(part, count_leaves(node) + int(rng.random() < 0.7), rng)
            options.append(replaced(tree, path, refitted))
            gains.append(max(costs[rows].sum() - fitter.costs(refitted, part).sum(), 1e-9) ** 2)
        if not options:
            return tree
        changed = simplified(options[rng.choice(len(options), p=np.array(gains) / sum(gains))])
        while count_leaves(changed) > self._context.options.max_leaves:
            changed = self._least_costly_pruning(changed, labels)
        return changed

    def _with_shifted_thresholds(self, labels: Labels) -> Tree:
        """Return the tree with one threshold moved, or all those of its variable together."""
        fitter, rng, tree = self._fitter, self._rng, self.tree
        splits = [
            (path, node, rows)
            for path, node, rows in nodes_with_rows(tree, labels.state)
            if isinstance(node, Split)
            and not (node.is_category or fitter.is_boolean(node.column))
            and len(rows)
        ]
        if not splits:
            return tree
        _, chosen, rows = splits[rng.integers(len(splits))]
        shift = _SHIFT_STD * labels.state[rows, chosen.column].std() * rng.standard_normal()
        moves_all = rng.random() < 0.3
        for path, node, _ in splits:  # A parent comes before its children, which it still holds unchanged.
            if node is chosen or (moves_all and node.column == chosen.column):
                threshold = fitter.shifted_threshold(node.column, node.threshold, shift)
                tree = replaced(tree, path, node._replace(threshold=threshold))
        return simplified(tree)

    def _least_costly_pruning(self, tree: Tree, labels: Labels) -> Tree:
        options = []
        for path, node, rows in nodes_with_rows(tree, labels.state):
            if isinstance(node, Split) and count_leaves(node) <= 3:
                part = labels.select(rows)
                cost, yes, no = (self._fitter.costs(each, part).sum() for each in (node, node.yes, node.no))
                options.append((min(yes, no) - cost, path, node.yes if yes <= no else node.no))
        _, path, kept = min(options, key=lambda option: option[0])
        return simplified(replaced(tree, path, kept))

    def _race(self, tree: Tree) -> bool:
        """Play the episodes that a new tree alters while it looks better, and adopt it if it is."""
        states = self._labels.state
        is_altered = (predict(tree, states) != predict(self.tree, states)).any(1)
        altered, traces = self._rng.permutation(np.unique(self._episode[is_altered])).tolist(), list[Trace]()
        if not altered:
            return False
        for count, min_z in _RACE:
            traces += self._play(tree, [self._seed_indices[index] for index in altered[len(traces) : count]])
            gains = np.array([trace.total_reward for trace in traces]) - self.returns[altered[: len(traces)]]
            is_last = len(traces) == len(altered)
            if gains.mean() <= (_RACE[-1][1] if is_last else min_z) * gains.std() / np.sqrt(len(gains)):
                return False
            if is_last:
                break
        for index, trace in zip(altered, traces, strict=True):
            self._traces[index], self._labels_by_episode[index] = trace, self._label(trace)
        self.tree = tree
        self._gather()
        return True

    def _label(self, trace: Trace) -> Labels:
        return Labels.of_traces(self._context, [trace], max_rows=_MAX_ROWS_PER_EPISODE)

    def _gather(self) -> None:
        self.returns = np.array([trace.total_reward for trace in self._traces])
        self._labels = Labels(*map(np.concatenate, zip(*self._labels_by_episode, strict=True)))
        self._lengths = np.array([len(labels.state) for labels in self._labels_by_episode])
        self._episode = np.repeat(np.arange(len(self._lengths)), self._lengths)
        self._steps_left = np.concatenate([np.arange(length)[::-1] for length in self._lengths])
