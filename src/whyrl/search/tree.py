"""A batch of search trees as arrays. Simulation s adds node s under every root.

An edge's figures lie with the node it leads to. Its discount is negative where the mover changes, so a
backup needs no notion of players, and zero where the game ends.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.system.memory import require_memory

UNVISITED = -1
_SURELY_FITS = 10**8  # bytes
_LEAST_PRIOR = 1e-30  # A prior of zero means illegal.

# Without reference counts: handing the tree's arrays from helper to helper would cost more than the search.
kernel = njit(cache=True, error_model="numpy", _nrt=False)
helper = njit(cache=True, error_model="numpy", _nrt=False, inline="always")


class Tree(NamedTuple):
    prior: np.ndarray  # [roots, nodes, actions] float32
    child: np.ndarray  # [roots, nodes, actions] int32
    stats: np.ndarray  # [roots, nodes, 6] float64, by the columns below
    links: np.ndarray  # [roots, nodes, 2] int32
    q_bounds: np.ndarray  # [roots, 2]: the lowest and highest action value seen
    leaf_edge: (
        np.ndarray
    )  # [2, roots] int64: the node and the action at which the latest descent left the tree
    # Sequential halving:
    gumbel_logits: np.ndarray  # [roots, actions]: log prior plus Gumbel noise
    ranking: np.ndarray  # [roots, actions] int64: the surviving actions come first
    halving: np.ndarray  # [roots, 3] int64
    scratch: np.ndarray  # [actions]


VISITS, VALUE_SUM, Q, RAW_VALUE, REWARD, DISCOUNT = range(6)
PARENT, TO_PLAY = range(2)


def new_tree(roots: int, nodes: int, actions: int) -> Tree:
    if (size := roots * nodes * (8 * actions + 56)) > _SURELY_FITS:
        what = f"Searching {roots:,} positions with {nodes - 1:,} simulations"
        require_memory(size, what=what, fix="Use fewer simulations, or fewer games at once.")
    return Tree(
        prior=np.empty((roots, nodes, actions), np.float32),
        child=np.empty((roots, nodes, actions), np.int32),
        stats=np.empty((roots, nodes, 6)),
        links=np.empty((roots, nodes, 2), np.int32),
        q_bounds=np.empty((roots, 2)),
        leaf_edge=np.empty((2, roots), np.int64),
        gumbel_logits=np.empty((roots, actions)),
        ranking=np.empty((roots, actions), np.int64),
        halving=np.empty((roots, 3), np.int64),
        scratch=np.empty(actions),
    )


@helper
def set_prior(tree: Tree, root: int, node: int, logits: np.ndarray, legal: np.ndarray) -> bool:
    """Masks, then takes the softmax. False if nothing is legal."""
    prior, child, actions = tree.prior, tree.child, logits.shape[1]
    highest, total = np.float32(-np.inf), np.float32(0)
    for action in range(actions):
        child[root, node, action] = UNVISITED
        if legal[root, action]:
            highest = max(highest, logits[root, action])
    for action in range(actions):
        weight = np.float32(0)
        if legal[root, action]:
            weight = np.exp(logits[root, action] - highest)
            if not weight > _LEAST_PRIOR:  # NaN too: a broken network must not hide the legal actions.
                weight = np.float32(_LEAST_PRIOR)
        prior[root, node, action] = weight
        total += weight
    if total == 0:
        return False
    for action in range(actions):
        prior[root, node, action] /= total
    return True


@helper
def back_up(tree: Tree, root: int, node: int, value: float) -> None:
    figures, bounds = tree.stats, tree.q_bounds
    while True:
        figures[root, node, VISITS] += 1
        figures[root, node, VALUE_SUM] += value
        if node == 0:
            return
        reward, discount = figures[root, node, REWARD], figures[root, node, DISCOUNT]
        q = reward + discount * figures[root, node, VALUE_SUM] / figures[root, node, VISITS]
        figures[root, node, Q] = q
        bounds[root, 0], bounds[root, 1] = min(bounds[root, 0], q), max(bounds[root, 1], q)
        value = reward + discount * value
        node = tree.links[root, node, PARENT]


@kernel
def expand_and_back_up(
    tree: Tree,
    node: int,
    gamma: float,
    logits: np.ndarray,
    value: np.ndarray,
    legal: np.ndarray,
    to_play: np.ndarray,
    reward: np.ndarray,
) -> None:
    """Adds the model's answer at the end of each descent, and backs its value up to the root."""
    figures, links = tree.stats, tree.links
    for root in range(len(value)):
        parent, action = tree.leaf_edge[0, root], tree.leaf_edge[1, root]
        leaf = tree.child[root, parent, action]
        if leaf == UNVISITED:  # Otherwise the descent met a terminal node again.
            leaf = tree.child[root, parent, action] = node
            goes_on = set_prior(tree, root, node, logits, legal)
            sign = 1.0 if to_play[root] == links[root, parent, TO_PLAY] else -1.0
            links[root, node, PARENT] = parent
            links[root, node, TO_PLAY] = to_play[root] if goes_on else -1
            figures[root, node, VISITS] = figures[root, node, VALUE_SUM] = 0.0
            figures[root, node, RAW_VALUE] = value[root] if goes_on else 0.0
            figures[root, node, REWARD] = reward[root]
            figures[root, node, DISCOUNT] = sign * gamma if goes_on else 0.0
        back_up(tree, root, leaf, figures[root, leaf, RAW_VALUE])


@helper
def is_terminal(tree: Tree, root: int, node: int) -> bool:
    return tree.links[root, node, TO_PLAY] < 0
