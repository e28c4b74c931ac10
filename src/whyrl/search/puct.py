"""PUCT as in MuZero (Schrittwieser et al. 2020), except that an unvisited action has its parent's value."""

import numpy as np

from whyrl.search.base import SearchAlgorithm
from whyrl.search.tree import KIND, MIN_PRIOR, SOLVED, UNVISITED, VALUE_SUM, VISITS, Q, Tree, inline_kernel


@inline_kernel
def select(tree: Tree, algorithm: SearchAlgorithm, root: int, node: int) -> int:
    """Return the legal action with the highest Q + U at a node."""
    priors, children, stats = tree.prior, tree.child, tree.stats
    visits = stats[root, node, VISITS]
    # Multiplying U by the range of the Q-values ranks the actions as min-max normalising Q does.
    value_range = max(tree.q_bounds[root, 1] - tree.q_bounds[root, 0], algorithm.min_value_range)
    pb_c = algorithm.c1 + np.log((visits + algorithm.c2 + 1) / algorithm.c2)
    exploration = value_range * np.sqrt(visits) * pb_c
    unvisited_q = stats[root, node, VALUE_SUM] / visits
    best_action, best_score = -1, -np.inf
    for action in range(priors.shape[2]):
        prior, child = priors[root, node, action], children[root, node, action]
        if prior == 0:
            continue
        if child == UNVISITED:
            score = unvisited_q + exploration * prior
        else:
            score = stats[root, child, Q] + exploration * prior / (1 + stats[root, child, VISITS])
        if score > best_score or best_action < 0:
            best_action, best_score = action, score
    return best_action


@inline_kernel
def add_dirichlet_noise(tree: Tree, algorithm: SearchAlgorithm, root: int, noise: np.ndarray) -> None:
    """Mix Dirichlet noise into the root's prior. `noise` [roots, actions] holds gamma variates."""
    prior, fraction, total = tree.prior, algorithm.dirichlet_fraction, 0.0
    for action in range(prior.shape[2]):
        if prior[root, 0, action] > 0:
            total += noise[root, action]
    for action in range(prior.shape[2]):
        if prior[root, 0, action] > 0 and total > 0:
            mixed = (1 - fraction) * prior[root, 0, action] + fraction * noise[root, action] / total
            prior[root, 0, action] = max(mixed, MIN_PRIOR)


@inline_kernel
def most_visited(tree: Tree, algorithm: SearchAlgorithm, root: int) -> int:
    """Return the root's most visited action, but any proven win first and a proven loss last.

    A tie goes to the higher Q-value.
    """
    best_action, best_key = -1, (0.0, 0.0, 0.0)
    for action in range(tree.prior.shape[2]):
        child = tree.child[root, 0, action]
        if child != UNVISITED:
            q = tree.stats[root, child, Q]
            is_decided = algorithm.solver and tree.links[root, child, KIND] == SOLVED
            key = (np.sign(q) if is_decided else 0.0, tree.stats[root, child, VISITS], q)
            if best_action < 0 or key > best_key:
                best_action, best_key = action, key
    return best_action
