"""A batch of search trees as arrays. Simulation s adds node s to every tree.

The statistics of an edge are stored with the node that it leads to. Its discount is negative where the turn
passes, so a backup needs no notion of players, and zero where the game ends.

A chance node follows a move, and belongs to the player who made it. Its children are the outcomes, and its
prior is their probabilities. It keeps the model's value until nearly all of that probability has been
visited, and then has the expectation. A mean over only some outcomes is far noisier than the model's value.
"""

from typing import NamedTuple

import numpy as np

from whyrl.system.jit import njit_without_allocation
from whyrl.system.memory import require_memory

UNVISITED = -1
MIN_PRIOR = 1e-30  # of a legal action, because a prior of zero marks an illegal one
_MIN_COVERED = 0.97  # of the probability at a chance node
_MAX_UNCHECKED_BYTES = 10**8  # A smaller tree is allocated without checking the free memory.

# Reference counting, as the tree's arrays pass between functions, would cost more than the search itself.
kernel = njit_without_allocation(cache=True, error_model="numpy")
inline_kernel = njit_without_allocation(cache=True, error_model="numpy", inline="always")


class Tree(NamedTuple):
    """The arrays of a batch of search trees, one for each root."""

    prior: np.ndarray  # [roots, nodes, actions] float32
    child: np.ndarray  # [roots, nodes, actions] int32: a node index, or UNVISITED
    stats: np.ndarray  # [roots, nodes, 6] float64
    links: np.ndarray  # [roots, nodes, 3] int32
    q_bounds: np.ndarray  # [roots, 2]: the lowest and highest Q-value seen (MuZero's MinMaxStats)
    leaf_edge: np.ndarray  # [2, roots] int64: the node and the action that the latest selection ended at
    # For sequential halving:
    gumbel_logits: np.ndarray  # [roots, actions]: the log prior plus Gumbel noise
    ranking: np.ndarray  # [roots, actions] int64: the actions that are still considered come first
    halving: np.ndarray  # [roots, 3] int64: the counters of the current phase
    scratch: np.ndarray  # [actions]


# The columns of `Tree.stats`. RAW_VALUE is the model's value of the node, and Q that of the edge into it.
VISITS, VALUE_SUM, Q, RAW_VALUE, REWARD, DISCOUNT = range(6)
# The columns of `Tree.links`.
PARENT, TO_PLAY, KIND = range(3)
# The kinds of node. The value of a solved one is exact: the game is over, or its result has been proven.
DECISION, CHANCE, SOLVED = range(3)


def new_tree(roots: int, nodes: int, actions: int) -> Tree:
    """Return uninitialised trees with these numbers of roots, nodes and actions."""
    num_bytes = roots * nodes * (8 * actions + 60)
    if num_bytes > _MAX_UNCHECKED_BYTES:
        what = f"Searching {roots:,} positions with {nodes - 1:,} simulations"
        require_memory(num_bytes, what=what, fix="Use fewer simulations, or fewer games at once.")
    return Tree(
        prior=np.empty((roots, nodes, actions), np.float32),
        child=np.empty((roots, nodes, actions), np.int32),
        stats=np.empty((roots, nodes, 6)),
        links=np.empty((roots, nodes, 3), np.int32),
        q_bounds=np.empty((roots, 2)),
        leaf_edge=np.empty((2, roots), np.int64),
        gumbel_logits=np.empty((roots, actions)),
        ranking=np.empty((roots, actions), np.int64),
        halving=np.empty((roots, 3), np.int64),
        scratch=np.empty(actions),
    )


@inline_kernel
def set_prior(tree: Tree, root: int, node: int, logits: np.ndarray, legal: np.ndarray) -> bool:
    """Set a node's prior to the softmax of its legal logits. Return False if no action is legal."""
    prior, child, actions = tree.prior, tree.child, logits.shape[1]
    max_logit, total = np.float32(-np.inf), np.float32(0)
    for action in range(actions):
        child[root, node, action] = UNVISITED
        if legal[root, action]:
            max_logit = max(max_logit, logits[root, action])
    for action in range(actions):
        weight = np.float32(0)
        if legal[root, action]:
            weight = np.exp(logits[root, action] - max_logit)
            if not weight > MIN_PRIOR:  # NaN too: a broken network must not hide the legal actions.
                weight = np.float32(MIN_PRIOR)
        prior[root, node, action] = weight
        total += weight
    for action in range(actions, prior.shape[2]):
        prior[root, node, action], child[root, node, action] = 0, UNVISITED
    if total == 0:
        return False
    for action in range(actions):
        prior[root, node, action] /= total
    return True


@kernel
def _expectation(tree: Tree, root: int, node: int) -> float:
    """Return the value of a chance node."""
    covered = total = 0.0
    for outcome in range(tree.prior.shape[2]):
        child = tree.child[root, node, outcome]
        if child != UNVISITED:
            covered += tree.prior[root, node, outcome]
            total += tree.prior[root, node, outcome] * tree.stats[root, child, Q]
    raw_value = tree.stats[root, node, RAW_VALUE]
    return total + (1 - covered) * raw_value if covered >= _MIN_COVERED else raw_value


@inline_kernel
def back_up(tree: Tree, root: int, node: int, value: float) -> None:
    """Add a leaf's `value` to the statistics of each node from `node` up to the root."""
    stats, q_bounds = tree.stats, tree.q_bounds
    while True:
        stats[root, node, VISITS] += 1
        stats[root, node, VALUE_SUM] += value
        if node == 0:
            return
        reward, discount = stats[root, node, REWARD], stats[root, node, DISCOUNT]
        q = reward + discount * stats[root, node, VALUE_SUM] / stats[root, node, VISITS]
        parent, stats[root, node, Q] = tree.links[root, node, PARENT], q
        if tree.links[root, parent, KIND] == CHANCE:
            value = _expectation(tree, root, parent)
            stats[root, parent, VALUE_SUM] = value * stats[root, parent, VISITS]
        else:
            q_bounds[root, 0], q_bounds[root, 1] = min(q_bounds[root, 0], q), max(q_bounds[root, 1], q)
            value = reward + discount * value
        node = parent


@kernel
def _prove(tree: Tree, root: int, node: int) -> int:
    """Mark the ancestors that a solved node proves, and return the highest solved node below the root.

    A position is proven if one move wins, or if all its moves are solved (Winands et al. 2008).
    """
    stats, links = tree.stats, tree.links
    while links[root, node, PARENT] != 0:
        parent, best, is_complete = links[root, node, PARENT], -np.inf, True
        for action in range(tree.prior.shape[2]):
            child = tree.child[root, parent, action]
            if child != UNVISITED and links[root, child, KIND] == SOLVED:
                q = stats[root, child, REWARD] + stats[root, child, DISCOUNT] * stats[root, child, RAW_VALUE]
                best = max(best, q)
            elif tree.prior[root, parent, action] > 0:
                is_complete = False
        if not (is_complete or best > 0):
            break
        links[root, parent, KIND], stats[root, parent, RAW_VALUE] = SOLVED, best
        stats[root, parent, VALUE_SUM] = best * stats[root, parent, VISITS]
        node = parent
    return node


@kernel
def expand_and_back_up(
    tree: Tree,
    node: int,
    gamma: float,
    solver: bool,
    logits: np.ndarray,
    value: np.ndarray,
    legal: np.ndarray,
    to_play: np.ndarray,
    reward: np.ndarray,
    kind: np.ndarray,
) -> None:
    """Add `node` at each tree's `leaf_edge` from the arrays of a `NodeOutput`, and back up its value."""
    stats, links = tree.stats, tree.links
    for root in range(len(value)):
        parent, action = tree.leaf_edge[0, root], tree.leaf_edge[1, root]
        leaf = tree.child[root, parent, action]
        if leaf == UNVISITED:  # Otherwise the selection reached a solved node again.
            leaf = tree.child[root, parent, action] = node
            has_actions = set_prior(tree, root, node, logits, legal)
            sign = 1.0 if to_play[root] == links[root, parent, TO_PLAY] else -1.0
            links[root, node, PARENT], links[root, node, TO_PLAY] = parent, to_play[root]
            links[root, node, KIND] = kind[root] if has_actions else SOLVED
            stats[root, node, VISITS] = stats[root, node, VALUE_SUM] = 0.0
            stats[root, node, RAW_VALUE] = value[root] if has_actions else 0.0
            stats[root, node, REWARD] = reward[root]
            # A move and the outcomes after it are one step, which is discounted once.
            discount = sign * (1.0 if kind[root] == CHANCE else gamma)
            stats[root, node, DISCOUNT] = discount if has_actions else 0.0
            if solver and links[root, node, KIND] == SOLVED and links[root, parent, KIND] != CHANCE:
                leaf = _prove(tree, root, node)
        back_up(tree, root, leaf, stats[root, leaf, RAW_VALUE])


@inline_kernel
def select_outcome(tree: Tree, root: int, node: int) -> int:
    """Return the outcome of a chance node whose visits lag furthest behind its probability, as mctx does.

    Until the node has its expectation, that is the likeliest outcome that has not been visited.
    """
    best_outcome, best_score, new_outcome, new_score, covered = 0, 0.0, 0, 0.0, 0.0
    for outcome in range(tree.prior.shape[2]):
        score, child = np.float64(tree.prior[root, node, outcome]), tree.child[root, node, outcome]
        if child != UNVISITED:
            covered += score
            score /= 1 + tree.stats[root, child, VISITS]
        elif score > new_score:
            new_outcome, new_score = outcome, score
        if score > best_score:
            best_outcome, best_score = outcome, score
    return best_outcome if covered >= _MIN_COVERED else new_outcome
