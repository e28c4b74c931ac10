"""Tree alternating optimization (Carreira-Perpiñán and Tavallali 2018), for a single choice.

CART never revisits a test. This refits each node in turn, with the rest of the tree held fixed.
"""

from collections.abc import Callable, Sequence

import numpy as np

from whyrl.audits.rules.tree import Leaf, Split, Tree, predict

_PASSES = 4


def refine(
    tree: Tree,
    states: np.ndarray,
    cost_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    fit_leaf: Callable[[np.ndarray], Leaf],
    columns: Sequence[int],
) -> Tree:
    """Return a tree of the same shape with a lower cost. Its thresholds are not rounded.

    `cost_of(rows, actions)` is the cost of an action in each of some rows of `states`, and `fit_leaf(rows)`
    returns the best leaf for some. New tests read one of the numeric variables `columns`.
    """

    def refit(node: Tree, rows: np.ndarray) -> Tree:
        if not len(rows):
            return node
        if isinstance(node, Leaf):
            return fit_leaf(rows)
        here = states[rows]
        holds = node.holds(here)
        node = node._replace(yes=refit(node.yes, rows[holds]), no=refit(node.no, rows[~holds]))
        # How much more each row costs in the first branch than in the second.
        extra = cost_of(rows, predict(node.yes, here)) - cost_of(rows, predict(node.no, here))
        return _best_test(node, here[extra != 0], extra[extra != 0], columns)

    for _ in range(_PASSES):
        tree = refit(tree, np.arange(len(states)))
    return tree


def _best_test(node: Split, states: np.ndarray, extra: np.ndarray, columns: Sequence[int]) -> Split:
    """Return the node with the test that sends the lowest sum of `extra` to its first branch."""
    best_cost = extra[node.holds(states)].sum() - 1e-9
    for column in columns if len(states) > 1 else ():
        order = np.argsort(states[:, column])
        values, costs = states[order, column], extra[order].cumsum()[:-1]
        costs[values[:-1] == values[1:]] = np.inf
        if costs[index := costs.argmin()] < best_cost:
            best_cost = costs[index]
            node = node._replace(column=column, threshold=values[index : index + 2].mean(), is_category=False)
    return node
