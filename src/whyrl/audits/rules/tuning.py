"""Tunes the numbers of a tree by the return of its episodes, with an evolution strategy."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from whyrl.audits.rules.fitting import TreeFitter
from whyrl.audits.rules.tree import Leaf, Split, Tree, nodes_with_rows

_MIN_POPULATION, _MAX_POPULATION, _MIN_EPISODES = 16, 48, 48
_FIRST_STD, _LAST_STD, _DECAY = 0.35, 0.1, 0.93  # in units of each number's scale
_FORMULA_SCALE = 0.4  # of half the action's range


def evolve(
    tree: Tree,
    fitter: TreeFitter,
    states: np.ndarray,
    mean_return: Callable[[Tree, list[int]], float],
    rng: np.random.Generator,
    deadline: float,
) -> Iterator[Tree]:
    """Yield the tree after each generation, until the deadline, or nothing if it has no number to tune.

    A generation tries mirrored pairs of random changes, each pair on its own seeds, and moves towards the
    better of each pair. `mean_return` plays a tree on some seeds. The `states` set the scale of each number.
    """
    scales = _scales(tree, fitter, states)
    if not scales.any():
        return
    num_pairs = int(np.clip(2 * np.count_nonzero(scales), _MIN_POPULATION, _MAX_POPULATION)) // 2
    episodes, offset, std = max(1, _MIN_EPISODES // (2 * num_pairs)), np.zeros(len(scales)), _FIRST_STD
    while True:
        directions, gains = rng.standard_normal((num_pairs, len(scales))), []
        for direction in directions:
            if time.monotonic() > deadline:
                return
            seeds = rng.integers(2**31, size=episodes).tolist()
            first, second = (
                _shifted(tree, fitter, iter(scales * (offset + sign * std * direction))) for sign in (1, -1)
            )
            gains.append(mean_return(first, seeds) - mean_return(second, seeds))
        # Ranks of the gains' sizes, so that one crash does not decide the whole step.
        weights = np.sign(gains) * (1 + np.argsort(np.argsort(np.abs(gains))))
        if weights.any():
            offset += std * (weights @ directions) / np.abs(weights).sum()
        std = max(_LAST_STD, _DECAY * std)
        yield _shifted(tree, fitter, iter(scales * offset))


def _scales(tree: Tree, fitter: TreeFitter, states: np.ndarray) -> np.ndarray:
    """Return each number's scale, in the order of `_shifted`. A threshold's is its variable's std there."""
    scales = []
    for _, node, rows in nodes_with_rows(tree, states):
        std = states[rows].std(0) if len(rows) > 1 else np.zeros(states.shape[1])
        if isinstance(node, Split):
            scales.append(0.0 if node.is_category or fitter.is_boolean(node.column) else std[node.column])
            continue
        for index in np.flatnonzero(fitter.is_continuous).tolist():
            scale = _FORMULA_SCALE * fitter.action_scale[index]
            sizes = [
                np.sqrt(np.square(states[rows, column]).mean()) if len(rows) else 0
                for column, _ in node.terms[index]
            ]
            scales += [scale, *(scale / size if size else 0.0 for size in sizes)]
    return np.array(scales)


def _shifted(tree: Tree, fitter: TreeFitter, shifts: Iterator[float]) -> Tree:
    """Return the tree with the next of `shifts` added to each number, a node's before its children's."""
    if isinstance(tree, Split):
        shift = next(shifts)
        threshold = fitter.shifted_threshold(tree.column, tree.threshold, shift) if shift else tree.threshold
        yes = _shifted(tree.yes, fitter, shifts)
        return tree._replace(threshold=threshold, yes=yes, no=_shifted(tree.no, fitter, shifts))
    constants, terms = list(tree.constants), list(tree.terms)
    for index in np.flatnonzero(fitter.is_continuous).tolist():
        constants[index] = fitter.constant(index, constants[index] + next(shifts), is_alone=not terms[index])
        terms[index] = tuple(
            (column, float(f"{factor + next(shifts):.3g}")) for column, factor in terms[index]
        )
    return Leaf(tuple(constants), tuple(terms), tree.fallbacks)
