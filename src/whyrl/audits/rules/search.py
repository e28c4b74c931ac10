"""Looks for the smallest tree that earns what the policy earns.

Trees are first distilled by DAgger, as in VIPER (Bastani et al. 2018): each is played, and the teacher labels
the states that it reaches. The best are tuned and repaired by return, and then pruned by return (Costa et al.
2024).
"""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.audits.rules.fitting import TreeFitter
from whyrl.audits.rules.labels import Labels
from whyrl.audits.rules.repair import Repairer
from whyrl.audits.rules.source import RulesWriter
from whyrl.audits.rules.tree import Split, Tree, count_leaves, nodes_with_rows, predict, replaced, simplified
from whyrl.audits.rules.tuning import evolve
from whyrl.core.seeding import derive_seed
from whyrl.players.user_function import with_arrays
from whyrl.simulation.actor import Actor
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.simulator import until

_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 128)
_TOLERANCE = 0.005  # A tree is good enough if it loses this fraction of the policy's gain over random play.
_TEACHER_ROWS, _ROWS_PER_TREE, _ROWS_PER_FIT = 4000, 300, 6000
_FIRST_EPISODES, _FULL_EPISODES, _MAX_ROUNDS = 4, 128, 20
_TUNED_TREES, _FIRST_GENERATIONS, _MAX_GENERATIONS = 4, 3, 60
_SMALL_TREE, _SELECTION_SHARE, _MAX_STALLS = 8, 0.08, 2
_IMITATION_SHARE, _TUNING_SHARE, _REPAIR_SHARE = 0.2, 0.6, 0.93  # of the time, by the end of each stage


class TreeSearch:
    """Keeps the return of every tree that has been played on the common seeds."""

    def __init__(
        self, context: AuditContext, fitter: TreeFitter, writer: RulesWriter, *, gain: float, deadline: float
    ) -> None:
        self._context, self._fitter, self._writer, self._deadline = context, fitter, writer, deadline
        self._started, self._first_seed = time.monotonic(), derive_seed(context.options.seed, "rules")
        self._rng, self._returns = np.random.default_rng(self._first_seed), dict[Tree, list[float]]()
        scripts = (self._script(self._first_seed + index) for index in range(_FULL_EPISODES))
        traces = context.simulator.play(until(self._time_at(0.04), scripts, minimum=_FIRST_EPISODES))
        self._full_episodes, self._margin = len(traces), _TOLERANCE * gain
        self._teacher_returns = np.array([trace.total_reward for trace in traces])
        self._teacher_labels = self._labels = Labels.of_traces(
            context, traces, max_rows=_TEACHER_ROWS, is_teachers=True
        )
        self._good: list[Tree] = []  # those that earn what the policy does, each smaller than the last

    def run(self) -> Tree:
        """Return the smallest tree that is good enough, or else the best."""
        self._imitate()
        can_repair = self._context.actor.can_query and not self._context.actor.searches
        # Tuning every number at once pays in a small tree, and repairs in a large one.
        is_small = (
            count_leaves(max(self._returns, key=self._score)) <= _SMALL_TREE
            or self._fitter.is_continuous.any()
        )
        if self._good or is_small or not can_repair:
            self._tune(self._time_at(_TUNING_SHARE if can_repair else _REPAIR_SHARE))
        if self._good:
            return self._prune(self._good[-1])
        best = self._best(
            self._returns, 1, time.monotonic() + _SELECTION_SHARE * (self._deadline - self._started)
        )[0]
        return self._prune(self._repair(best) if can_repair else best)

    def actor(self, tree: Tree) -> Actor:
        """Return the player of a tree, which runs the text of its file."""
        function, space = self._writer.function(tree), self._context.vocabulary.actions.layout.space

        def act(observation: object, mask: object, position: object) -> object:
            action = function(observation, mask) if self._writer.has_masks else function(observation)
            return action if type(action) is int else with_arrays(action, space)

        return Actor(self._context.eval_setup, function=act)

    @property
    def _max_leaves(self) -> int:
        return count_leaves(self._good[-1]) - 1 if self._good else self._context.options.max_leaves

    def _imitate(self) -> None:
        context = self._context
        for size in until(self._time_at(_IMITATION_SHARE), self._sizes()):
            rows = self._rng.integers(
                len(self._labels.state), size=min(_ROWS_PER_FIT, 2 * len(self._labels.state))
            )
            tree = self._fitter.fit(self._labels.select(rows), size, self._rng)
            if tree in self._returns:
                continue
            traces = self._extend(tree, _FIRST_EPISODES, record=context.actor.can_query)
            # The states of a hopeless tree would only distract the next ones.
            is_promising = self._score(tree) >= np.median([self._score(each) for each in self._returns])
            if context.actor.can_query and (is_promising or size == self._max_leaves):
                self._labels = self._labels.concatenate(
                    Labels.of_traces(context, traces, max_rows=_ROWS_PER_TREE)
                )
            self._check(tree)

    def _sizes(self) -> Iterator[int]:
        """Yield the size of each tree to fit. Small ones that have failed are tried less often."""
        for round_index in range(_MAX_ROUNDS):
            sizes = [size for size in _SIZES if size < self._max_leaves] + [self._max_leaves]
            for size in [sizes[-1], *sizes] if round_index == 0 else [*sizes[-3:], sizes[-1]]:
                if 1 <= size <= self._max_leaves:
                    yield size

    def _tune(self, deadline: float) -> None:
        """Tune the few best trees a little and the best further, and repeat if that reaches the target."""
        while time.monotonic() < deadline:
            num_good = len(self._good)
            small = [tree for tree in self._returns if count_leaves(tree) <= self._max_leaves]
            starts = self._best(small, _TUNED_TREES, time.monotonic() + 0.15 * (deadline - time.monotonic()))
            runs = {
                tree: evolve(tree, self._fitter, self._labels.state, self._mean_return, self._rng, deadline)
                for tree in starts
            }
            generations, spent = _FIRST_GENERATIONS, 0
            while (
                runs
                and spent < (_MAX_GENERATIONS // 4 if self._good else _MAX_GENERATIONS)
                and len(self._good) == num_good
            ):
                tuned = {}
                for tree, run in until(deadline, runs.items(), minimum=0):
                    latest = simplified([tree, *itertools.islice(run, generations)][-1])
                    tuned[latest] = run
                    self._extend(latest, self._full_episodes // 4)
                    if self._check(latest):
                        break
                spent, generations = spent + generations, min(2 * generations, 8)
                runs = {tree: tuned[tree] for tree in sorted(tuned, key=self._score)[len(tuned) // 2 :]}
            if len(self._good) == num_good:
                return

    def _repair(self, tree: Tree) -> Tree:
        def play(tree: Tree, indices: Sequence[int]) -> list[Trace]:
            return self._play(tree, [self._first_seed + index for index in indices], record=True)

        # Each round has new episodes, and so new failures to learn from.
        deadline, count, stalls = self._time_at(_REPAIR_SHARE), 3 * self._full_episodes // 2, 0
        for first in until(deadline, itertools.count(_FULL_EPISODES, count)):
            repaired = Repairer(
                self._context, self._fitter, tree, play, episodes=range(first, first + count)
            ).improve(deadline)
            tree, stalls = repaired, stalls + 1 if repaired == tree else 0
            if stalls == _MAX_STALLS or self._check(tree):
                break
        return tree

    def _prune(self, tree: Tree) -> Tree:
        """Replace one test after another by one of its branches, wherever that costs no return."""
        self._extend(tree, self._full_episodes)
        floor = np.array(self._returns[tree]) if not self._good else self._teacher_returns
        rejected: set[Tree] = set()
        while time.monotonic() < self._deadline:
            options = [(node, pruned) for node, pruned in self._prunings(tree) if node not in rejected]
            for node, pruned in until(self._deadline, options, minimum=0):
                if self._matches(pruned, floor, is_strict=not self._good):
                    tree = pruned
                    break
                rejected.add(node)
            else:
                break
        return tree

    def _prunings(self, tree: Tree) -> list[tuple[Tree, Tree]]:
        """Return each test with the tree that keeps only its busier branch, the least changed tree first."""
        traces = self._play(tree, range(self._first_seed, self._first_seed + _FIRST_EPISODES), record=True)
        visited = np.concatenate([self._context.vocabulary.state.read(trace.obs) for trace in traces])
        states = np.vstack((visited, self._teacher_labels.state))
        options = []
        for path, node, rows in nodes_with_rows(tree, states):
            if isinstance(node, Split):
                before = predict(node, states[rows])
                changes = [
                    np.abs((predict(branch, states[rows]) - before) / self._fitter.action_scale)
                    .clip(max=1)
                    .sum()
                    for branch in (node.yes, node.no)
                ]
                kept = node.yes if changes[0] <= changes[1] else node.no
                options.append((min(changes), node, simplified(replaced(tree, path, kept))))
        return [(node, pruned) for _, node, pruned in sorted(options, key=lambda option: option[0])]

    def _check(self, tree: Tree) -> bool:
        """Return whether a tree is the smallest yet to earn what the policy does, and keep it if so."""
        if count_leaves(tree) <= self._max_leaves and self._matches(tree, self._teacher_returns):
            self._good.append(tree)
            return True
        return False

    def _matches(self, tree: Tree, reference: np.ndarray, *, is_strict: bool = False) -> bool:
        """Return whether a tree earns the `reference` returns, playing more episodes only while it may.

        If `is_strict`, it must do so by a standard error, since of many trees some will be lucky.
        """
        count = _FIRST_EPISODES
        while True:
            self._extend(tree, count)
            losses = reference[: len(self._returns[tree])] - self._returns[tree]
            error = losses.std() / np.sqrt(len(losses))
            if len(losses) >= self._full_episodes:
                return bool(losses.mean() + (error if is_strict else 0) <= self._margin)
            if losses.mean() - error > self._margin:
                return False
            count = 2 * len(losses)

    def _best(
        self, trees: Sequence[Tree] | dict[Tree, list[float]], count: int, deadline: float
    ) -> list[Tree]:
        """Return the `count` best of some trees, by successive halving."""
        ranked = sorted(trees, key=self._score, reverse=True)[: 4 * max(count, 2)]
        episodes = 2 * _FIRST_EPISODES
        while len(ranked) > count and time.monotonic() < deadline:
            episodes = max(2 * episodes, self._full_episodes // len(ranked))
            for tree in until(deadline, ranked):
                self._extend(tree, episodes)
            ranked = sorted(ranked, key=self._score, reverse=True)[: max(count, len(ranked) // 2)]
        return ranked[:count]

    def _score(self, tree: Tree) -> float:
        """Return a tree's gain over the policy on the same seeds, less its standard error."""
        gains = self._returns[tree] - self._teacher_returns[: len(self._returns[tree])]
        return float(gains.mean() - gains.std() / np.sqrt(len(gains)))

    def _extend(self, tree: Tree, episodes: int, *, record: bool = False) -> list[Trace]:
        returns = self._returns.setdefault(tree, [])
        seeds = range(
            self._first_seed + len(returns), self._first_seed + max(1, min(episodes, self._full_episodes))
        )
        traces = self._play(tree, seeds, record=record) if seeds else []
        returns += [trace.total_reward for trace in traces]
        return traces

    def _mean_return(self, tree: Tree, seeds: list[int]) -> float:
        return float(np.mean([trace.total_reward for trace in self._play(tree, seeds)]))

    def _play(self, tree: Tree, seeds: Sequence[int], *, record: bool = False) -> list[Trace]:
        return self._context.simulator.play(map(self._script, seeds), actor=self.actor(tree), record=record)

    def _script(self, seed: int) -> Script:
        return Script(seed, max_steps=self._context.max_steps)

    def _time_at(self, share: float) -> float:
        return self._started + share * (self._deadline - self._started)
