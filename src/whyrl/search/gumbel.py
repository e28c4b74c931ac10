"""Gumbel search with sequential halving (Danihelka et al. 2022)."""

import numpy as np

from whyrl.search.base import SearchAlgorithm
from whyrl.search.tree import RAW_VALUE, UNVISITED, VISITS, Q, Tree, helper

_VISIT_OFFSET = 50.0  # the paper's c_visit
SURVIVORS, LEFT_IN_ROUND, ROUNDS = range(3)


@helper
def _completion(tree: Tree, method: SearchAlgorithm, root: int, node: int) -> tuple[float, float, float]:
    """The value given to untried actions, the highest value, and the logits that a unit of value is worth."""
    prior, child, figures = tree.prior, tree.child, tree.stats
    tried_share = weighted = most = 0.0
    lowest, highest, any_untried = np.inf, -np.inf, False
    for action in range(prior.shape[2]):
        share, below = prior[root, node, action], child[root, node, action]
        if below != UNVISITED:
            q = figures[root, below, Q]
            tried_share, weighted = tried_share + share, weighted + share * q
            lowest, highest, most = min(lowest, q), max(highest, q), max(most, figures[root, below, VISITS])
        elif share > 0:
            any_untried = True
    untried_q, visits = figures[root, node, RAW_VALUE], figures[root, node, VISITS]
    if tried_share > 0:
        untried_q = (untried_q + (visits - 1) * weighted / tried_share) / visits
    if any_untried:
        lowest, highest = min(lowest, untried_q), max(highest, untried_q)
    value_range = max(highest - lowest, method.min_value_range)
    return untried_q, highest, (_VISIT_OFFSET + most) * method.gumbel_c_scale / value_range


@helper
def improve_policy(tree: Tree, method: SearchAlgorithm, root: int, node: int) -> float:
    """Leaves the improved policy's weights in `tree.scratch`, and returns their sum."""
    untried_q, highest, gain = _completion(tree, method, root, node)
    untried_factor, total = np.exp(gain * min(untried_q - highest, 0.0)), 0.0
    for action in range(len(tree.scratch)):
        below = tree.child[root, node, action]
        factor = untried_factor
        if below != UNVISITED:
            factor = np.exp(gain * (tree.stats[root, below, Q] - highest))
        tree.scratch[action] = tree.prior[root, node, action] * factor
        total += tree.scratch[action]
    return total


@helper
def select(tree: Tree, method: SearchAlgorithm, root: int, node: int) -> int:
    """Below the root: the action whose share of the visits lags furthest behind the improved policy."""
    total, visits = improve_policy(tree, method, root, node), tree.stats[root, node, VISITS]
    best, best_score = -1, -np.inf
    for action in range(len(tree.scratch)):
        if tree.prior[root, node, action] == 0:
            continue
        score, below = tree.scratch[action], tree.child[root, node, action]
        if below != UNVISITED:
            score -= total * tree.stats[root, below, VISITS] / visits
        if score > best_score or best < 0:
            best, best_score = action, score
    return best


@helper
def begin_halving(tree: Tree, method: SearchAlgorithm, root: int, noise: np.ndarray, scale: float) -> None:
    legal = 0
    for action in range(len(tree.scratch)):
        if tree.prior[root, 0, action] > 0:
            bias = np.log(np.float64(tree.prior[root, 0, action])) + scale * noise[root, action]
            tree.scratch[action] = tree.gumbel_logits[root, action] = bias
            tree.ranking[root, legal] = action
            legal += 1
    survivors = min(legal, method.gumbel_actions, method.simulations)
    _move_best_to_front(tree, root, legal, survivors)
    tree.halving[root, ROUNDS] = max(1, int(np.ceil(np.log2(survivors))))
    _begin_round(tree, method, root, survivors)


@helper
def select_at_root(tree: Tree, method: SearchAlgorithm, root: int) -> int:
    """The survivors take turns. When a round is over, the better half goes on to the next."""
    survivors = tree.halving[root, SURVIVORS]
    if tree.halving[root, LEFT_IN_ROUND] == 0:
        kept = min(survivors, max(2, survivors // 2))
        rank_survivors(tree, method, root, kept)
        _begin_round(tree, method, root, kept)
        survivors = kept
    turn = -tree.halving[root, LEFT_IN_ROUND] % survivors
    tree.halving[root, LEFT_IN_ROUND] -= 1
    return tree.ranking[root, turn]


@helper
def rank_survivors(tree: Tree, method: SearchAlgorithm, root: int, wanted: int) -> None:
    _, _, gain = _completion(tree, method, root, 0)
    survivors = tree.halving[root, SURVIVORS]
    for place in range(survivors):
        action = tree.ranking[root, place]
        tree.scratch[action] = (
            tree.gumbel_logits[root, action] + gain * tree.stats[root, tree.child[root, 0, action], Q]
        )
    _move_best_to_front(tree, root, survivors, wanted)


@helper
def _begin_round(tree: Tree, method: SearchAlgorithm, root: int, survivors: int) -> None:
    visits_each = max(1, method.simulations // (tree.halving[root, ROUNDS] * survivors))
    tree.halving[root, SURVIVORS], tree.halving[root, LEFT_IN_ROUND] = survivors, survivors * visits_each


@helper
def _move_best_to_front(tree: Tree, root: int, among: int, wanted: int) -> None:
    """By the scores in `tree.scratch`. Of equals, the lower action."""
    ranking, score = tree.ranking, tree.scratch
    for place in range(wanted):
        for other in range(place + 1, among):
            holder, rival = ranking[root, place], ranking[root, other]
            if score[rival] > score[holder] or (score[rival] == score[holder] and rival < holder):
                ranking[root, place], ranking[root, other] = rival, holder
