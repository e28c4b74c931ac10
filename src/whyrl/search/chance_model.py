"""The search model of a game with dice: its rules, with a chance node wherever the dice are thrown."""

import numpy as np

from whyrl.core.rules import Rules
from whyrl.search.base import NodeOutput
from whyrl.search.rules_model import EvaluateFn
from whyrl.search.tree import CHANCE

MAX_OUTCOMES = 64  # A chance node with more has a sample of this many, each equally likely.
_TIE_BREAK = 1e-4  # Without it, the first of several equally likely outcomes would always be tried first.


class ChanceModel:
    """A `SearchModel` over real positions and afterstates. It never draws from the real game's dice.

    `evaluate` is also given the afterstate of each move, as a position that has no legal action. Its value is
    for the player who moved. A further throw in the same turn is given the value of the one before it.
    """

    compiled_simulations = None

    def __init__(
        self,
        rules: Rules,
        positions: np.ndarray,
        evaluate: EvaluateFn,
        rng: np.random.Generator,
        *,
        scale: float = 1.0,
        allowed: np.ndarray | None = None,
    ) -> None:
        assert rules.chance is not None
        self._rules, self._chance, self._root_positions = rules, rules.chance, positions
        self._evaluate, self._rng, self._scale, self._allowed = evaluate, rng, scale, allowed
        self._roots, self.max_outcomes = np.arange(len(positions)), MAX_OUTCOMES

    def root(self, num_nodes: int) -> NodeOutput:
        """Return the output for the root positions, and allocate `num_nodes` positions for each tree."""
        shape = num_nodes, len(self._roots)
        self._positions = np.empty(shape, object)
        self._is_chance, self._values = np.zeros(shape, bool), np.zeros(shape, np.float32)
        self._sampled: dict[tuple[int, int], np.ndarray] = {}  # the outcomes of a node and root with too many
        self._positions[0] = positions = self._chance.without_dice(self._root_positions)
        observed = self._rules.observe(positions)
        logits, value = (np.asarray(each, np.float32) for each in self._evaluate(positions, observed))
        legal = observed.legal if self._allowed is None else observed.legal & self._allowed
        return NodeOutput.of(logits, value, legal, observed.to_play, np.zeros_like(value))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """Follow the move or the outcome `action` [roots] from `parent`, and return the output for `node`."""
        roots, choice = self._roots, action.copy()
        for root in roots.tolist() if self._sampled else ():
            if (outcomes := self._sampled.get((parent[root], root))) is not None:
                choice[root] = outcomes[action[root]]
        positions, reward = self._chance.branch(self._positions[parent, roots], choice)
        observed, probabilities = self._rules.observe(positions), self._chance.probabilities(positions)
        is_chance = np.array([len(each) > 0 for each in probabilities])
        reward = (reward / self._scale).astype(np.float32)
        is_further_throw = is_chance & self._is_chance[parent, roots]

        num_actions = observed.legal.shape[1]
        logits = np.zeros((len(roots), max(num_actions, MAX_OUTCOMES)), np.float32)
        legal = np.zeros(logits.shape, bool)
        value = np.where(is_further_throw, self._values[parent, roots] - reward, 0)
        legal[:, :num_actions] = observed.legal
        if len(rows := np.flatnonzero((is_chance | ~observed.terminal) & ~is_further_throw)):
            logits[rows, :num_actions], value[rows] = self._evaluate(positions[rows], observed.select(rows))
        weights = np.ones((len(roots), MAX_OUTCOMES), np.float32)
        for root in np.flatnonzero(is_chance).tolist():
            if (count := len(probabilities[root])) <= MAX_OUTCOMES:
                weights[root, :count] = probabilities[root]
            else:
                self._sampled[node, root] = self._rng.choice(count, MAX_OUTCOMES, p=probabilities[root])
            legal[root, : min(count, MAX_OUTCOMES)] = True
        logits[is_chance, :MAX_OUTCOMES] = np.log(weights[is_chance]) + _TIE_BREAK * self._rng.random(
            MAX_OUTCOMES
        )
        self._positions[node], self._is_chance[node], self._values[node] = positions, is_chance, value
        return NodeOutput(
            logits, value, legal, observed.to_play, reward, (is_chance * CHANCE).astype(np.int8)
        )
