"""Fits a tree to labelled states: CART for choices, and a tree of linear formulas for continuous actions."""

import heapq
import itertools

import numpy as np

from whyrl.audits.rules.alternating import refine
from whyrl.audits.rules.labels import Labels
from whyrl.audits.rules.tree import Leaf, NodePath, Split, Tree, predict, replaced, simplified
from whyrl.audits.rules.vocabulary import TreeVocabulary
from whyrl.core.sparse_regression import forward_selection, residual_sum
from whyrl.viz.formatting import round_to_scale

MAX_DEPTH = 24
_MAX_TERMS, _MIN_TERM_GAIN, _RIDGE = 3, 0.05, 1e-6
_MIN_LEAF_ROWS, _SPLIT_QUANTILES = 20, np.linspace(0, 1, 14)[1:-1]
_MAX_CATEGORIES = 256
_REFINED_SHARE = 0.6  # A lower regret does not always earn more, so some trees stay as CART made them.


class TreeFitter:
    """Fits trees that read only the variables `columns`. `std` [variables] sets how numbers are rounded."""

    def __init__(
        self, vocabulary: TreeVocabulary, columns: list[int], std: np.ndarray, *, has_masks: bool
    ) -> None:
        self._variables, self._actions, self._columns = vocabulary.variables, vocabulary.actions, columns
        self.std, self._has_masks = std, has_masks
        self.is_continuous = np.array([not variable.num_classes for variable in self._actions.variables])
        self.is_continuous &= bool(self._actions.layout.num_continuous)
        self._low, self._high = self._actions.layout.bounds
        half_range = (self._high - self._low) / 2
        self.action_scale = np.where((half_range > 0) & (half_range < 1e29), half_range, 1.0)
        self._numeric = [column for column in columns if not self._variables[column].categories]

    def fit(self, labels: Labels, max_leaves: int, rng: np.random.Generator) -> Tree:
        """Return a tree of up to `max_leaves` that imitates the labels."""
        if max_leaves == 1 or not self._columns:
            return self.leaf(labels)
        grow = self._grow_formulas if self.is_continuous.any() else self._grow_choices
        tree = grow(labels, max_leaves, rng)
        if labels.regret.shape[1] and rng.random() < _REFINED_SHARE:
            tree = self._refined(tree, labels._replace(regret=labels.regret ** rng.choice((1.0, 2.0))))
        return simplified(tree)

    def leaf(self, labels: Labels) -> Leaf:
        """Return the leaf that best imitates some labels."""
        layout, no_terms = self._actions.layout, ((),) * labels.values.shape[1]
        if labels.regret.shape[1]:
            order = layout.to_env_values(np.argsort(labels.regret.sum(0), kind="stable")[:, None]).tolist()
            return Leaf(
                tuple(order[0]), no_terms, tuple(value for (value,) in order[1:]) if self._has_masks else ()
            )
        if not self.is_continuous.any():
            actions, counts = np.unique(labels.values, axis=0, return_counts=True)
            return Leaf(tuple(actions[counts.argmax()].tolist()), no_terms)
        constants, terms = zip(*(self._formula(labels, index) for index in range(len(no_terms))), strict=True)
        return Leaf(constants, terms)

    def costs(self, tree: Tree, labels: Labels) -> np.ndarray:
        """Return how badly a tree imitates each label: its regret, or else the distance of its action."""
        values = predict(tree, labels.state).clip(self._low, self._high)
        if labels.regret.shape[1]:
            return labels.regret[np.arange(len(values)), self._actions.layout.from_env_values(values)[:, 0]]
        errors = np.square((values - labels.values) / self.action_scale)
        return np.where(self.is_continuous, errors, values != labels.values).sum(1)

    def threshold(self, column: int, value: float) -> float:
        """Return a threshold in few digits."""
        kind = self._variables[column].kind
        return float(round_to_scale(np.array(value), self.std[column]) if kind == "real" else np.floor(value))

    def shifted_threshold(self, column: int, threshold: float, shift: float) -> float:
        """Return a threshold moved by `shift`. That of whole numbers lies halfway to the next."""
        return self.threshold(
            column, threshold + shift + (0 if self._variables[column].kind == "real" else 0.5)
        )

    def is_boolean(self, column: int) -> bool:
        """Return whether a variable is true or false, so that its threshold cannot move."""
        return self._variables[column].kind == "boolean"

    def constant(self, index: int, value: float, *, is_alone: bool) -> float:
        """Return the constant of a formula in few digits. One that `is_alone` must be a valid action."""
        value = float(round_to_scale(np.array(value), self.action_scale[index]))
        if not is_alone:
            return value
        is_real = self._actions.variables[index].kind == "real"
        return float(np.clip(value if is_real else round(value), self._low[index], self._high[index]))

    def _refined(self, tree: Tree, labels: Labels) -> Tree:
        """Return the tree with every node refitted to lower the total regret."""
        layout = self._actions.layout

        def rounded(node: Tree) -> Tree:
            if isinstance(node, Leaf):
                return node
            threshold = node.threshold if node.is_category else self.threshold(node.column, node.threshold)
            return node._replace(threshold=threshold, yes=rounded(node.yes), no=rounded(node.no))

        return rounded(
            refine(
                tree,
                labels.state,
                lambda rows, values: labels.regret[rows, layout.from_env_values(values)[:, 0]],
                lambda rows: self.leaf(labels.select(rows)),
                self._numeric,
            )
        )

    def _formula(self, labels: Labels, index: int) -> tuple[float, tuple[tuple[int, float], ...]]:
        target = labels.values[:, index]
        if not self.is_continuous[index]:
            values, counts = np.unique(target, return_counts=True)
            return float(values[counts.argmax()]), ()
        # Where the action is at a bound, the formula may lie anywhere beyond it.
        is_inside = (self._low[index] < target) & (target < self._high[index])
        rows = (
            is_inside
            if is_inside.sum() >= max(_MIN_LEAF_ROWS, len(target) // 2)
            else np.ones(len(target), bool)
        )
        inputs, target = labels.state[rows][:, self._numeric], target[rows]
        design, centred = inputs - inputs.mean(0), target - target.mean()
        chosen = forward_selection(
            design, centred, max_terms=min(_MAX_TERMS, len(target) // 8), min_gain=_MIN_TERM_GAIN
        )
        coefficients = [float(f"{value:.3g}") for value in residual_sum(design[:, chosen], centred)[1]]
        constant = self.constant(
            index, target.mean() - inputs[:, chosen].mean(0) @ coefficients, is_alone=not chosen
        )
        return constant, tuple(
            sorted(zip([self._numeric[each] for each in chosen], coefficients, strict=True))
        )

    def _tests(self, labels: Labels) -> list[tuple[int, float | None]]:
        """Return the features to split on: each number, and each common value of a category."""
        tests: list[tuple[int, float | None]] = []
        for column in self._columns:
            if self._variables[column].categories:
                values, counts = np.unique(labels.state[:, column], return_counts=True)
                tests += [(column, value) for value in values[np.argsort(-counts)[:_MAX_CATEGORIES]].tolist()]
            else:
                tests.append((column, None))
        return tests

    def _grow_choices(self, labels: Labels, max_leaves: int, rng: np.random.Generator) -> Tree:
        from sklearn.tree import DecisionTreeClassifier

        tests, state = self._tests(labels), labels.state
        # The classifier works in float32, so each number is centred first.
        centres = [state[:, column].mean() if value is None else 0.0 for column, value in tests]
        features = np.column_stack(
            [
                state[:, column] - centre if value is None else state[:, column] != value
                for (column, value), centre in zip(tests, centres, strict=True)
            ]
        )
        # VIPER weighs a state by how much its worst action loses. Other powers of that give other trees to
        # try.
        weights = (
            labels.regret.max(1) ** rng.choice((0.0, 0.5, 1.0)) + 1e-12 if labels.regret.shape[1] else None
        )
        classifier = DecisionTreeClassifier(
            max_leaf_nodes=max_leaves, max_depth=MAX_DEPTH, random_state=int(rng.integers(2**31))
        )
        fitted = classifier.fit(
            features, np.unique(labels.values, axis=0, return_inverse=True)[1].ravel(), weights
        ).tree_

        def convert(node: int, rows: np.ndarray) -> Tree:
            if fitted.children_left[node] < 0:
                return self.leaf(labels.select(rows))
            feature, threshold = fitted.feature[node], fitted.threshold[node]
            (column, value) = tests[feature]
            goes_left = features[rows, feature].astype(np.float32) <= threshold
            yes = convert(fitted.children_left[node], rows[goes_left])
            no = convert(fitted.children_right[node], rows[~goes_left])
            if value is not None:
                return Split(column, value, True, yes, no)
            return Split(column, self.threshold(column, threshold + centres[feature]), False, yes, no)

        return convert(0, np.arange(len(state)))

    def _grow_formulas(self, labels: Labels, max_leaves: int, rng: np.random.Generator) -> Tree:
        """Split the leaf whose linear fit gains most, until there are `max_leaves`."""
        state, order = labels.state, itertools.count()
        inputs = state[:, self._numeric]
        design = np.column_stack((np.ones(len(state)), (inputs - inputs.mean(0)) / self.std[self._numeric]))
        table = np.hstack((design, labels.values / self.action_scale))
        tree: Tree = self.leaf(labels)
        candidates: list[tuple[float, int, NodePath, np.ndarray, Split]] = []

        def consider(path: NodePath, rows: np.ndarray) -> None:
            if len(path) < MAX_DEPTH and (
                best := self._best_split(labels.select(rows), table[rows], design.shape[1])
            ):
                heapq.heappush(candidates, (-best[0], next(order), path, rows, best[1]))

        consider((), np.arange(len(state)))
        for _ in range(max_leaves - 1):
            if not candidates:
                break
            _, _, path, rows, split = heapq.heappop(candidates)
            holds = split.holds(state[rows])
            split = split._replace(
                yes=self.leaf(labels.select(rows[holds])), no=self.leaf(labels.select(rows[~holds]))
            )
            tree = replaced(tree, path, split)
            consider((*path, True), rows[holds])
            consider((*path, False), rows[~holds])
        return tree

    def _best_split(self, labels: Labels, table: np.ndarray, width: int) -> tuple[float, Split] | None:
        """Return the gain of the best test, for `table` [rows, design and then targets], and that test."""

        def errors(moments: np.ndarray) -> np.ndarray:
            gram, cross = moments[..., :width, :width], moments[..., :width, width:]
            solution = np.linalg.solve(gram + _RIDGE * len(table) * np.eye(width), cross)
            return np.trace(moments[..., width:, width:], axis1=-2, axis2=-1) - (solution * cross).sum(
                (-2, -1)
            )

        total, blank, splits, moments = table.T @ table, Leaf((), ()), [], []
        for column, value in self._tests(labels):
            quantiles = () if value is not None else np.quantile(labels.state[:, column], _SPLIT_QUANTILES)
            for threshold in (
                {self.threshold(column, each) for each in quantiles} if value is None else [value]
            ):
                split = Split(column, threshold, value is not None, blank, blank)
                inside = table[split.holds(labels.state)]
                if _MIN_LEAF_ROWS <= len(inside) <= len(table) - _MIN_LEAF_ROWS:
                    splits.append(split)
                    moments.append(inside.T @ inside)
        if not splits:
            return None
        gains = errors(total) - errors(np.array(moments)) - errors(total - np.array(moments))
        return (float(gains.max()), splits[int(gains.argmax())]) if gains.max() > 1e-4 * len(table) else None
