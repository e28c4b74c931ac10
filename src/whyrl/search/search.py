"""A search from its roots to its answer: plant, then descend, expand and back up, then harvest."""

import numpy as np

from whyrl.core.sampling import sampled_choices
from whyrl.search import gumbel, puct
from whyrl.search.contract import Found, Method, SearchModel
from whyrl.search.tree import (
    TO_PLAY,
    TOTAL,
    UNVISITED,
    VALUE,
    VISITS,
    Q,
    Tree,
    attach,
    is_terminal,
    kernel,
    new_tree,
    open_node,
)

_COLDEST = 1e-6


def search(
    model: SearchModel,
    method: Method,
    *,
    rng: np.random.Generator | None = None,
    temperature: float | np.ndarray = 1.0,
) -> Found:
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
    if not plant(tree, method, root.logits, root.value, root.legal, root.to_play, noise, heat):
        raise ValueError("A search needs a legal action at every root.")
    if grow := getattr(model, "grow", None):
        grow(tree, method)
    else:
        for node in range(1, method.simulations + 1):
            descend(tree, method)
            attach(tree, node, method.gamma, *model.expand(tree.edge[0], tree.edge[1], node))
    found = Found(
        action=np.empty(roots, np.int64),
        policy=np.empty((roots, actions), np.float32),
        value=np.empty(roots),
        visits=np.zeros((roots, actions), np.int64),
        q_values=np.full((roots, actions), np.nan),
        prior=tree.prior[:, 0],
    )
    _harvest(tree, method, *found[:-1])
    if rng is not None and not method.gumbel:
        scores = (np.log(np.maximum(found.visits, 1)) / np.maximum(heat, _COLDEST)[:, None]).astype(
            np.float32
        )
        drawn = sampled_choices(scores, found.visits > 0, np.array([actions]), 1.0, rng.random((roots, 1)))
        np.copyto(found.action, drawn[:, 0], where=heat > 0)
    return found


@kernel
def plant(
    tree: Tree,
    method: Method,
    logits: np.ndarray,
    value: np.ndarray,
    legal: np.ndarray,
    to_play: np.ndarray,
    noise: np.ndarray,
    heat: np.ndarray,
) -> bool:
    for root in range(len(value)):
        if not open_node(tree, root, 0, logits, legal):
            return False
        tree.links[root, 0, TO_PLAY] = to_play[root]
        tree.figures[root, 0, VISITS] = 1.0
        tree.figures[root, 0, TOTAL] = tree.figures[root, 0, VALUE] = value[root]
        tree.bounds[root, 0], tree.bounds[root, 1] = np.inf, -np.inf
        if method.gumbel:
            gumbel.begin_halving(tree, method, root, noise, heat[root])
        else:
            puct.add_root_noise(tree, method, root, noise)
    return True


@kernel
def descend(tree: Tree, method: Method) -> None:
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
        tree.edge[0, root], tree.edge[1, root] = node, action


@kernel
def _harvest(
    tree: Tree,
    method: Method,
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
                visits[root, action] = tree.figures[root, below, VISITS]
                q_values[root, action] = tree.figures[root, below, Q]
                if method.gumbel and tree.scratch[action] > tree.scratch[favourite]:
                    favourite = action
            policy[root, action] = (tree.scratch[action] if method.gumbel else visits[root, action]) / total
        chosen[root], value[root] = favourite, q_values[root, favourite]
        if method.gumbel:
            gumbel.rank_survivors(tree, method, root, 1)
            chosen[root] = tree.ranking[root, 0]
