"""A search from its roots to its answer: plant, then descend, expand and back up, then harvest."""

import numpy as np

from whyrl.core.spaces.sampling import masked_sample
from whyrl.search import gumbel, puct
from whyrl.search.base import SearchAlgorithm, SearchModel, SearchResult
from whyrl.search.tree import (
    RAW_VALUE,
    TO_PLAY,
    UNVISITED,
    VALUE_SUM,
    VISITS,
    Q,
    Tree,
    expand_and_back_up,
    is_terminal,
    kernel,
    new_tree,
    set_prior,
)

_COLDEST = 1e-6


def search(
    model: SearchModel,
    method: SearchAlgorithm,
    *,
    rng: np.random.Generator | None = None,
    temperature: float | np.ndarray = 1.0,
) -> SearchResult:
    """Without `rng` there is no noise, and the action is the best one found.

    `temperature`, one number or one for each root, scales the Gumbel noise or flattens PUCT's visit counts.
    """
    root = model.root(method.simulations + 1)
    roots, actions = root.legal.shape
    tree, heat = new_tree(roots, method.simulations + 1, actions), np.full(roots, temperature, np.float64)
    if rng is None:
        noise = np.zeros((roots, actions))
    elif method.gumbel:
        noise = rng.gumbel(size=(roots, actions))
    else:
        noise = rng.standard_gamma(method.dirichlet_alpha, (roots, actions))
    if not initialize_roots(tree, method, root.logits, root.value, root.legal, root.to_play, noise, heat):
        raise ValueError("A search needs a legal action at every root.")
    if grow := getattr(model, "grow", None):
        grow(tree, method)
    else:
        for node in range(1, method.simulations + 1):
            select_leaves(tree, method)
            expand_and_back_up(
                tree, node, method.gamma, *model.expand(tree.leaf_edge[0], tree.leaf_edge[1], node)
            )
    found = SearchResult(
        action=np.empty(roots, np.int64),
        policy=np.empty((roots, actions), np.float32),
        value=np.empty(roots),
        visit_counts=np.zeros((roots, actions), np.int64),
        q_values=np.full((roots, actions), np.nan),
        prior=tree.prior[:, 0],
    )
    _summarize_roots(tree, method, *found[:-1])
    if rng is not None and not method.gumbel:
        scores = (np.log(np.maximum(found.visit_counts, 1)) / np.maximum(heat, _COLDEST)[:, None]).astype(
            np.float32
        )
        drawn = masked_sample(
            scores, found.visit_counts > 0, np.array([actions]), 1.0, rng.random((roots, 1))
        )
        np.copyto(found.action, drawn[:, 0], where=heat > 0)
    return found


@kernel
def initialize_roots(
    tree: Tree,
    method: SearchAlgorithm,
    logits: np.ndarray,
    value: np.ndarray,
    legal: np.ndarray,
    to_play: np.ndarray,
    noise: np.ndarray,
    heat: np.ndarray,
) -> bool:
    for root in range(len(value)):
        if not set_prior(tree, root, 0, logits, legal):
            return False
        tree.links[root, 0, TO_PLAY] = to_play[root]
        tree.stats[root, 0, VISITS] = 1.0
        tree.stats[root, 0, VALUE_SUM] = tree.stats[root, 0, RAW_VALUE] = value[root]
        tree.q_bounds[root, 0], tree.q_bounds[root, 1] = np.inf, -np.inf
        if method.gumbel:
            gumbel.begin_halving(tree, method, root, noise, heat[root])
        else:
            puct.add_root_noise(tree, method, root, noise)
    return True


@kernel
def select_leaves(tree: Tree, method: SearchAlgorithm) -> None:
    """Follows each tree down to an untried action, or to the end of the game. A loop, since games repeat."""
    for root in range(len(tree.prior)):
        node = 0
        while True:
            if not method.gumbel:
                action = puct.select(tree, method, root, node)
            elif node == 0:
                action = gumbel.select_at_root(tree, method, root)
            else:
                action = gumbel.select(tree, method, root, node)
            below = tree.child[root, node, action]
            if below == UNVISITED or is_terminal(tree, root, below):
                break
            node = below
        tree.leaf_edge[0, root], tree.leaf_edge[1, root] = node, action


@kernel
def _summarize_roots(
    tree: Tree,
    method: SearchAlgorithm,
    chosen: np.ndarray,
    policy: np.ndarray,
    value: np.ndarray,
    visits: np.ndarray,
    q_values: np.ndarray,
) -> None:
    for root in range(len(chosen)):
        total = gumbel.improve_policy(tree, method, root, 0) if method.gumbel else method.simulations
        favourite = puct.most_visited(tree, root)
        for action in range(policy.shape[1]):
            below = tree.child[root, 0, action]
            if below != UNVISITED:
                visits[root, action] = tree.stats[root, below, VISITS]
                q_values[root, action] = tree.stats[root, below, Q]
                if method.gumbel and tree.scratch[action] > tree.scratch[favourite]:
                    favourite = action
            policy[root, action] = (tree.scratch[action] if method.gumbel else visits[root, action]) / total
        chosen[root], value[root] = favourite, q_values[root, favourite]
        if method.gumbel:
            gumbel.rank_survivors(tree, method, root, 1)
            chosen[root] = tree.ranking[root, 0]
