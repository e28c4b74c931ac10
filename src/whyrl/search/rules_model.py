"""AlphaZero's search model: the real rules give moves, masks and endings, and a function evaluates leaves."""

from collections.abc import Callable

import numpy as np

from whyrl.core.rules import ObservedPositions, Rules
from whyrl.search.base import NodeOutput
from whyrl.search.tree import SOLVED, kernel

EvaluateFn = Callable[[np.ndarray, ObservedPositions], tuple[np.ndarray, np.ndarray]]
"""Maps non-terminal positions and their observations to logits [batch, actions] and values [batch]."""


class RulesModel:
    """A `SearchModel` over real positions.

    Rewards are divided by `scale`, the unit of the values that `evaluate` gives. `allowed` [roots, actions]
    restricts the actions at the roots. With `take_wins`, a player who can win at once has no other legal
    move, if the rules can list decisive moves. With `solves` such a position counts as solved, a move is
    left out if the reply to it wins at once, and a position with only such moves counts as lost.
    """

    compiled_simulations, max_outcomes = None, 0

    def __init__(
        self,
        rules: Rules,
        positions: np.ndarray,
        evaluate: EvaluateFn,
        *,
        scale: float = 1.0,
        take_wins: bool = False,
        solves: bool = False,
        allowed: np.ndarray | None = None,
    ) -> None:
        self._rules, self._root_positions, self._evaluate = rules, positions, evaluate
        self._scale, self._take_wins, self._allowed = scale, take_wins, allowed
        self._roots, self._solves = np.arange(len(positions)), solves

    def root(self, num_nodes: int) -> NodeOutput:
        """Return the output for the root positions, and allocate `num_nodes` positions for each tree."""
        self._positions = np.empty((num_nodes, *self._root_positions.shape), self._root_positions.dtype)
        return self._add_node(0, self._root_positions, np.zeros(len(self._roots)))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """Play `action` [roots] in the nodes `parent` [roots], and return the output for the new `node`."""
        positions, reward = self._rules.play(self._positions[parent, self._roots], action)
        return self._add_node(node, positions, reward)

    def _add_node(self, node: int, positions: np.ndarray, reward: np.ndarray) -> NodeOutput:
        self._positions[node] = positions
        observed = self._rules.observe(positions)
        legal, unsolved = observed.legal, ~observed.terminal
        logits, value = np.zeros(legal.shape, np.float32), np.zeros(len(legal), np.float32)
        kind = np.zeros(len(legal), np.int8)
        if node == 0 and self._allowed is not None:
            legal = legal & self._allowed
        results = self._rules.decisive_moves(positions) if self._take_wins else None
        if results is not None:
            legal = legal.copy()
            _keep_best_moves(results, self._solves, 1 / self._scale, legal, unsolved, value, kind)
        if unsolved.all():
            logits[:], value[:] = self._evaluate(positions, observed)
        elif unsolved.any():
            logits[unsolved], value[unsolved] = self._evaluate(positions[unsolved], observed.select(unsolved))
        return NodeOutput(
            logits, value, legal, observed.to_play, (reward / self._scale).astype(np.float32), kind
        )


@kernel
def _keep_best_moves(
    results: np.ndarray,
    solves: bool,
    win_value: float,
    legal: np.ndarray,
    unsolved: np.ndarray,
    value: np.ndarray,
    kind: np.ndarray,
) -> None:
    """Narrow `legal` to the moves with the best of `results`, and give decided positions their value."""
    for root in range(len(legal)):
        best = -1
        for action in range(legal.shape[1]):
            if legal[root, action]:
                best = max(best, results[root, action])
        if unsolved[root] and (solves or best > 0):
            for action in range(legal.shape[1]):
                legal[root, action] &= results[root, action] == best
            if best:
                unsolved[root], value[root] = False, best * win_value
                if solves:
                    kind[root] = SOLVED
