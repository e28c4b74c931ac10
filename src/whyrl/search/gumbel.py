"""Gumbel search with sequential halving (Danihelka et al. 2022).

The paper's sigma(q) is (c_visit + the largest visit count) * c_scale * q, with q divided by its range.
"""

import numpy as np

from whyrl.search.base import SearchAlgorithm
from whyrl.search.tree import RAW_VALUE, UNVISITED, VISITS, Q, Tree, inline_kernel

_C_VISIT = 50.0
# The columns of `Tree.halving`.
_NUM_CONSIDERED, _VISITS_LEFT, _NUM_PHASES = range(3)


@inline_kernel
def _complete_q(tree: Tree, algorithm: SearchAlgorithm, root: int, node: int) -> tuple[float, float, float]:
    """Return v_mix (the Q-value of unvisited actions), the highest completed Q-value, and sigma(q) / q."""
    priors, children, stats = tree.prior, tree.child, tree.stats
    visited_prior = weighted_q = max_visits = 0.0
    min_q, max_q, any_unvisited = np.inf, -np.inf, False
    for action in range(priors.shape[2]):
        prior, child = priors[root, node, action], children[root, node, action]
        if child != UNVISITED:
            q = stats[root, child, Q]
            visited_prior += prior
            weighted_q += prior * q
            min_q, max_q = min(min_q, q), max(max_q, q)
            max_visits = max(max_visits, stats[root, child, VISITS])
        elif prior > 0:
            any_unvisited = True
    v_mix, visits = stats[root, node, RAW_VALUE], stats[root, node, VISITS]
    if visited_prior > 0:
        v_mix = (v_mix + (visits - 1) * weighted_q / visited_prior) / visits
    if any_unvisited:
        min_q, max_q = min(min_q, v_mix), max(max_q, v_mix)
    value_range = max(max_q - min_q, algorithm.min_value_range)
    return v_mix, max_q, (_C_VISIT + max_visits) * algorithm.gumbel_c_scale / value_range


@inline_kernel
def improve_policy(tree: Tree, algorithm: SearchAlgorithm, root: int, node: int) -> float:
    """Write the unnormalised softmax(logits + sigma(completed Q)) to `tree.scratch`, and return its sum."""
    v_mix, max_q, sigma_scale = _complete_q(tree, algorithm, root, node)
    unvisited_factor, total = np.exp(sigma_scale * min(v_mix - max_q, 0.0)), 0.0
    for action in range(len(tree.scratch)):
        child = tree.child[root, node, action]
        factor = unvisited_factor
        if child != UNVISITED:
            factor = np.exp(sigma_scale * (tree.stats[root, child, Q] - max_q))
        tree.scratch[action] = tree.prior[root, node, action] * factor
        total += tree.scratch[action]
    return total


@inline_kernel
def select(tree: Tree, algorithm: SearchAlgorithm, root: int, node: int) -> int:
    """Return the action of a non-root node whose visit fraction lags furthest behind the improved policy."""
    total, visits = improve_policy(tree, algorithm, root, node), tree.stats[root, node, VISITS]
    best_action, best_score = -1, -np.inf
    for action in range(len(tree.scratch)):
        if tree.prior[root, node, action] == 0:
            continue
        score, child = tree.scratch[action], tree.child[root, node, action]
        if child != UNVISITED:
            score -= total * tree.stats[root, child, VISITS] / visits
        if score > best_score or best_action < 0:
            best_action, best_score = action, score
    return best_action


@inline_kernel
def begin_halving(
    tree: Tree, algorithm: SearchAlgorithm, root: int, noise: np.ndarray, noise_scale: float
) -> None:
    """Pick the root's considered actions by the Gumbel-top-k trick, with `noise` [roots, actions]."""
    num_legal = 0
    for action in range(len(tree.scratch)):
        if tree.prior[root, 0, action] > 0:
            logit = np.log(np.float64(tree.prior[root, 0, action])) + noise_scale * noise[root, action]
            tree.scratch[action] = tree.gumbel_logits[root, action] = logit
            tree.ranking[root, num_legal] = action
            num_legal += 1
    num_considered = min(num_legal, algorithm.gumbel_actions, algorithm.simulations)
    _move_best_to_front(tree, root, num_legal, num_considered)
    tree.halving[root, _NUM_PHASES] = max(1, int(np.ceil(np.log2(num_considered))))
    _begin_phase(tree, algorithm, root, num_considered)


@inline_kernel
def select_at_root(tree: Tree, algorithm: SearchAlgorithm, root: int) -> int:
    """Return the next considered action in turn. After each phase, only the better half is considered."""
    num_considered = tree.halving[root, _NUM_CONSIDERED]
    if tree.halving[root, _VISITS_LEFT] == 0:
        num_considered = min(num_considered, max(2, num_considered // 2))
        rank_considered(tree, algorithm, root, num_considered)
        _begin_phase(tree, algorithm, root, num_considered)
    rank = -tree.halving[root, _VISITS_LEFT] % num_considered
    tree.halving[root, _VISITS_LEFT] -= 1
    return tree.ranking[root, rank]


@inline_kernel
def rank_considered(tree: Tree, algorithm: SearchAlgorithm, root: int, top_k: int) -> None:
    """Move the `top_k` considered actions by gumbel + logits + sigma(q) to the front of `tree.ranking`."""
    _, _, sigma_scale = _complete_q(tree, algorithm, root, 0)
    num_considered = tree.halving[root, _NUM_CONSIDERED]
    for rank in range(num_considered):
        action = tree.ranking[root, rank]
        q = tree.stats[root, tree.child[root, 0, action], Q]
        tree.scratch[action] = tree.gumbel_logits[root, action] + sigma_scale * q
    _move_best_to_front(tree, root, num_considered, top_k)


@inline_kernel
def _begin_phase(tree: Tree, algorithm: SearchAlgorithm, root: int, num_considered: int) -> None:
    visits_each = max(1, algorithm.simulations // (tree.halving[root, _NUM_PHASES] * num_considered))
    tree.halving[root, _NUM_CONSIDERED] = num_considered
    tree.halving[root, _VISITS_LEFT] = num_considered * visits_each


@inline_kernel
def _move_best_to_front(tree: Tree, root: int, num_ranked: int, top_k: int) -> None:
    """Partly sort the first `num_ranked` of `tree.ranking` by `tree.scratch`. Lower actions win ties."""
    ranking, score = tree.ranking, tree.scratch
    for rank in range(top_k):
        for later in range(rank + 1, num_ranked):
            best, other = ranking[root, rank], ranking[root, later]
            if score[other] > score[best] or (score[other] == score[best] and other < best):
                ranking[root, rank], ranking[root, later] = other, best
