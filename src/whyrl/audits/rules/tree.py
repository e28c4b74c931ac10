"""A decision tree over the variables of a state. Trees are immutable, and each change returns a new one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

Terms = tuple[tuple[int, float], ...]
"""The column of each variable in a formula, and its coefficient."""
NodePath = tuple[bool, ...]
"""The outcome of each test from the root to a node."""


class Leaf(NamedTuple):
    """An action in the environment's units: for each of its variables, a constant plus any terms."""

    constants: tuple[float, ...]
    terms: tuple[Terms, ...]
    fallbacks: tuple[float, ...] = ()  # a single choice's other values in order, for where it is illegal


class Split(NamedTuple):
    """A test of one variable: whether it is at most `threshold`, or for a category whether it equals that."""

    column: int
    threshold: float
    is_category: bool
    yes: "Tree"
    no: "Tree"

    def holds(self, states: np.ndarray) -> np.ndarray:
        """Return the outcome of the test for each of `states` [rows, variables]."""
        values = states[:, self.column]
        return values == self.threshold if self.is_category else values <= self.threshold


Tree = Leaf | Split


def nodes(tree: Tree, path: NodePath = ()) -> Iterator[tuple[NodePath, Tree]]:
    """Yield every node with its path, each before its children."""
    yield path, tree
    if isinstance(tree, Split):
        yield from nodes(tree.yes, (*path, True))
        yield from nodes(tree.no, (*path, False))


def nodes_with_rows(tree: Tree, states: np.ndarray) -> Iterator[tuple[NodePath, Tree, np.ndarray]]:
    """Yield every node with its path, and the indices of the states that reach it."""
    pending: list[tuple[NodePath, Tree, np.ndarray]] = [((), tree, np.arange(len(states)))]
    while pending:
        path, node, rows = pending.pop()
        yield path, node, rows
        if isinstance(node, Split):
            holds = node._replace(column=0).holds(states[rows, node.column, None])
            pending += [((*path, False), node.no, rows[~holds]), ((*path, True), node.yes, rows[holds])]


def count_leaves(tree: Tree) -> int:
    """Return the number of leaves, which is the number of rules."""
    return 1 if isinstance(tree, Leaf) else count_leaves(tree.yes) + count_leaves(tree.no)


def predict(tree: Tree, states: np.ndarray) -> np.ndarray:
    """Return the values [rows, action variables] of the action in each state, before clipping or masking."""
    leaves = [(node, rows) for _, node, rows in nodes_with_rows(tree, states) if isinstance(node, Leaf)]
    values = np.empty((len(states), len(leaves[0][0].constants)))
    for leaf, rows in leaves:
        values[rows] = leaf.constants
        for index, terms in enumerate(leaf.terms):
            for column, coefficient in terms:
                values[rows, index] += coefficient * states[rows, column]
    return values


def replaced(tree: Tree, path: NodePath, node: Tree) -> Tree:
    """Return the tree with another node at `path`."""
    if not path:
        return node
    assert isinstance(tree, Split)
    if path[0]:
        return tree._replace(yes=replaced(tree.yes, path[1:], node))
    return tree._replace(no=replaced(tree.no, path[1:], node))


def simplified(tree: Tree, low: dict[int, float] | None = None, high: dict[int, float] | None = None) -> Tree:
    """Return the same policy without tests that earlier ones settle, or that make no difference."""
    if isinstance(tree, Leaf):
        return tree
    low, high, column = low or {}, high or {}, tree.column
    if tree.is_category:
        yes, no = simplified(tree.yes, low, high), simplified(tree.no, low, high)
    elif tree.threshold >= high.get(column, np.inf):
        return simplified(tree.yes, low, high)
    elif tree.threshold <= low.get(column, -np.inf):
        return simplified(tree.no, low, high)
    else:
        yes = simplified(tree.yes, low, high | {column: tree.threshold})
        no = simplified(tree.no, low | {column: tree.threshold}, high)
    return yes if yes == no else tree._replace(yes=yes, no=no)
