"""Monte Carlo tree search: select a leaf, expand it and back up its value, once for each simulation."""

import numpy as np

from whyrl.core.spaces.sampling import masked_sample
from whyrl.search import gumbel, puct
from whyrl.search.base import SearchAlgorithm, SearchModel, SearchResult
from whyrl.search.tree import (
    CHANCE,
    DECISION,
    KIND,
    RAW_VALUE,
    SOLVED,
    TO_PLAY,
    UNVISITED,
    VALUE_SUM,
    VISITS,
    Q,
    Tree,
    expand_and_back_up,
    kernel,
    new_tree,
    select_outcome,
    set_prior,
)

_MIN_TEMPERATURE = 1e-6


def search(
    model: SearchModel,
    algorithm: SearchAlgorithm,
    *,
    rng: np.random.Generator | None = None,
    temperature: float | np.ndarray = 1.0,
) -> SearchResult:
    """Search from each of the model's roots. Without `rng` there is no noise, and the best action is chosen.

    `temperature` is one number or [roots]. It scales the Gumbel noise, or softens PUCT's visit counts.
    """
    num_nodes = algorithm.simulations + 1
    root = model.root(num_nodes)
    num_roots, num_actions = shape = root.legal.shape
    tree = new_tree(num_roots, num_nodes, max(num_actions, model.max_outcomes))
    temperatures = np.full(num_roots, temperature, np.float64)
    if rng is None:
        noise = np.zeros(shape)
    elif algorithm.gumbel:
        noise = rng.gumbel(size=shape)
    else:
        noise = rng.standard_gamma(algorithm.dirichlet_alpha, shape)
    if not initialize_roots(
        tree, algorithm, root.logits, root.value, root.legal, root.to_play, noise, temperatures
    ):
        raise ValueError("A search needs a legal action at every root.")

    if run_simulations := model.compiled_simulations:
        run_simulations(tree, algorithm)
    else:
        for node in range(1, num_nodes):
            select_leaves(tree, algorithm)
            leaf = model.expand(tree.leaf_edge[0], tree.leaf_edge[1], node)
            expand_and_back_up(tree, node, algorithm.gamma, algorithm.solver, *leaf)

    result = SearchResult(
        action=np.empty(num_roots, np.int64),
        policy=np.empty(shape, np.float32),
        value=np.empty(num_roots),
        visit_counts=np.zeros(shape, np.int64),
        q_values=np.full(shape, np.nan),
        prior=tree.prior[:, 0, :num_actions],
    )
    _summarize_roots(
        tree, algorithm, result.action, result.policy, result.value, result.visit_counts, result.q_values
    )
    if rng is not None and not algorithm.gumbel:
        sampled = _sample_by_visits(result.visit_counts, temperatures, rng)
        np.copyto(result.action, sampled, where=temperatures > 0)
    return result


@kernel
def initialize_roots(
    tree: Tree,
    algorithm: SearchAlgorithm,
    logits: np.ndarray,
    value: np.ndarray,
    legal: np.ndarray,
    to_play: np.ndarray,
    noise: np.ndarray,
    temperatures: np.ndarray,
) -> bool:
    """Set up node 0 of each tree, with its exploration noise. Return False if one has no legal action."""
    for root in range(len(value)):
        if not set_prior(tree, root, 0, logits, legal):
            return False
        tree.links[root, 0, TO_PLAY], tree.links[root, 0, KIND] = to_play[root], DECISION
        tree.stats[root, 0, VISITS] = 1.0
        tree.stats[root, 0, VALUE_SUM] = tree.stats[root, 0, RAW_VALUE] = value[root]
        tree.q_bounds[root, 0], tree.q_bounds[root, 1] = np.inf, -np.inf
        if algorithm.gumbel:
            gumbel.begin_halving(tree, algorithm, root, noise, temperatures[root])
        else:
            puct.add_dirichlet_noise(tree, algorithm, root, noise)
    return True


@kernel
def select_leaves(tree: Tree, algorithm: SearchAlgorithm) -> None:
    """Descend each tree to an unvisited action or a solved node, and store the edge in `tree.leaf_edge`."""
    for root in range(len(tree.prior)):
        node, kind = 0, DECISION
        while True:  # not recursion, because a game that repeats can make the tree very deep
            if kind == CHANCE:
                action = select_outcome(tree, root, node)
            elif not algorithm.gumbel:
                action = puct.select(tree, algorithm, root, node)
            elif node == 0:
                action = gumbel.select_at_root(tree, algorithm, root)
            else:
                action = gumbel.select(tree, algorithm, root, node)
            child = tree.child[root, node, action]
            if child == UNVISITED:
                break
            kind = tree.links[root, child, KIND]
            if kind == SOLVED:
                break
            node = child
        tree.leaf_edge[0, root], tree.leaf_edge[1, root] = node, action


@kernel
def _summarize_roots(
    tree: Tree,
    algorithm: SearchAlgorithm,
    chosen_action: np.ndarray,
    policy: np.ndarray,
    value: np.ndarray,
    visit_counts: np.ndarray,
    q_values: np.ndarray,
) -> None:
    """Fill the arrays of a `SearchResult`."""
    for root in range(len(chosen_action)):
        total = gumbel.improve_policy(tree, algorithm, root, 0) if algorithm.gumbel else algorithm.simulations
        best_action = puct.most_visited(tree, algorithm, root)
        for action in range(policy.shape[1]):
            child = tree.child[root, 0, action]
            if child != UNVISITED:
                visit_counts[root, action] = tree.stats[root, child, VISITS]
                q_values[root, action] = tree.stats[root, child, Q]
                if algorithm.gumbel and tree.scratch[action] > tree.scratch[best_action]:
                    best_action = action
            weight = tree.scratch[action] if algorithm.gumbel else visit_counts[root, action]
            policy[root, action] = weight / total
        chosen_action[root], value[root] = best_action, q_values[root, best_action]
        if algorithm.gumbel:
            gumbel.rank_considered(tree, algorithm, root, 1)
            chosen_action[root] = tree.ranking[root, 0]


def _sample_by_visits(
    visit_counts: np.ndarray, temperatures: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return [roots]: actions drawn in proportion to their visit counts to the power 1 / temperature."""
    num_roots, num_actions = visit_counts.shape
    logits = np.log(np.maximum(visit_counts, 1)) / np.maximum(temperatures, _MIN_TEMPERATURE)[:, None]
    sizes, uniform = np.array([num_actions]), rng.random((num_roots, 1))
    return masked_sample(logits.astype(np.float32), visit_counts > 0, sizes, 1.0, uniform)[:, 0]
