"""PUCT as in MuZero (Schrittwieser et al. 2020), except that an untried action is worth its parent."""

import numpy as np

from whyrl.search.base import SearchAlgorithm
from whyrl.search.tree import UNVISITED, VALUE_SUM, VISITS, Q, Tree, helper


@helper
def select(tree: Tree, method: SearchAlgorithm, root: int, node: int) -> int:
    prior, child, figures = tree.prior, tree.child, tree.stats
    visits = figures[root, node, VISITS]
    # Multiplying the bonus by the range of values ranks the actions as dividing the values by it does.
    value_range = max(tree.q_bounds[root, 1] - tree.q_bounds[root, 0], method.min_value_range)
    bonus = value_range * np.sqrt(visits) * (method.c1 + np.log((visits + method.c2 + 1) / method.c2))
    untried_q = figures[root, node, VALUE_SUM] / visits
    best, best_score = -1, -np.inf
    for action in range(prior.shape[2]):
        share, below = prior[root, node, action], child[root, node, action]
        if share == 0:
            continue
        if below == UNVISITED:
            score = untried_q + bonus * share
        else:
            score = figures[root, below, Q] + bonus * share / (1 + figures[root, below, VISITS])
        if score > best_score or best < 0:
            best, best_score = action, score
    return best


@helper
def add_root_noise(tree: Tree, method: SearchAlgorithm, root: int, noise: np.ndarray) -> None:
    """`noise` holds gamma variates. Those of the legal actions, normalised, are a Dirichlet draw."""
    prior, total = tree.prior, 0.0
    for action in range(prior.shape[2]):
        if prior[root, 0, action] > 0:
            total += noise[root, action]
    for action in range(prior.shape[2]):
        if prior[root, 0, action] > 0 and total > 0:
            mixed = (1 - method.dirichlet_fraction) * prior[root, 0, action]
            prior[root, 0, action] = max(
                mixed + method.dirichlet_fraction * noise[root, action] / total, 1e-30
            )


@helper
def most_visited(tree: Tree, root: int) -> int:
    """Of equals, the one with the higher value."""
    best, best_key = -1, (0.0, 0.0)
    for action in range(tree.prior.shape[2]):
        below = tree.child[root, 0, action]
        if below != UNVISITED:
            key = (tree.stats[root, below, VISITS], tree.stats[root, below, Q])
            if best < 0 or key > best_key:
                best, best_key = action, key
    return best
