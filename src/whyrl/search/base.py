"""The inputs and outputs of a tree search. A search runs on a batch of roots, with one tree for each."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl.core.spaces.sampling import masked_softmax
from whyrl.search.tree import Tree


class SearchAlgorithm(NamedTuple):
    """The kind of search, PUCT or Gumbel, and its hyperparameters."""

    simulations: int
    gumbel: bool = False
    gamma: float = 1.0
    min_value_range: float = 0.01  # Q-values are divided by their range. A smaller one would amplify noise.
    c1: float = 1.25  # PUCT: `pb_c_init` in mctx
    c2: float = 19652.0  # PUCT: `pb_c_base` in mctx
    dirichlet_alpha: float = 0.3
    dirichlet_fraction: float = 0.25
    gumbel_actions: int = 16  # m in the Gumbel MuZero paper; `max_num_considered_actions` in mctx
    gumbel_c_scale: float = 0.1
    solver: bool = False  # Prove wins and losses. It is for games whose only reward is the result.


class NodeOutput(NamedTuple):
    """A model's output for one new node of each tree. One with no legal action is terminal, and worth 0."""

    logits: np.ndarray  # [roots, actions] float32
    value: np.ndarray  # [roots] float32, for the player to move
    legal: np.ndarray  # [roots, actions] bool
    to_play: np.ndarray  # [roots] int8
    reward: np.ndarray  # [roots] float32, for the player whose move led here
    kind: np.ndarray  # [roots] int8: DECISION, CHANCE or SOLVED. The actions of a chance node are outcomes.

    @staticmethod
    def of(
        logits: np.ndarray, value: np.ndarray, legal: np.ndarray, to_play: np.ndarray, reward: np.ndarray
    ) -> "NodeOutput":
        """Return the output for nodes at which a player decides."""
        return NodeOutput(logits, value, legal, to_play, reward, np.zeros(len(value), np.int8))


class SearchModel(Protocol):
    """The dynamics that a search looks ahead with. It stores its states, real or latent, by node index."""

    @property
    def max_outcomes(self) -> int:
        """The most children that a chance node can have, or 0 if there is none."""

    @property
    def compiled_simulations(self) -> Callable[[Tree, SearchAlgorithm], None] | None:
        """A function that runs all simulations in one call, in place of calls to `expand`; or None."""

    def root(self, num_nodes: int) -> NodeOutput:
        """Return the output for node 0, and allocate `num_nodes` states for each tree."""

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """Take `action` [roots] in the nodes `parent` [roots], and return the output for the new `node`."""


class SearchResult(NamedTuple):
    """The outcome of a search at each root."""

    action: np.ndarray  # [roots]
    policy: np.ndarray  # [roots, actions]: the improved policy, which is the prior's training target
    value: np.ndarray  # [roots]: the Q-value of the action that `policy` favours, for the player to move
    visit_counts: np.ndarray  # [roots, actions]
    q_values: np.ndarray  # [roots, actions]: NaN where unvisited
    prior: np.ndarray  # [roots, actions]: including any Dirichlet noise
    sampled_actions: np.ndarray | None = None  # [roots, actions, width], if each action stands for a sample

    @property
    def action_rows(self) -> np.ndarray:
        """The chosen actions as a policy returns them, [roots, width]."""
        if self.sampled_actions is None:
            return self.action[:, None]
        return self.sampled_actions[np.arange(len(self.action)), self.action]

    def index_of(self, action: np.ndarray) -> np.ndarray:
        """Return [roots]: the index of each of the actions [roots, width], or of the nearest sample."""
        if self.sampled_actions is None:
            return action[:, 0]
        return np.square(self.sampled_actions - action[:, None]).sum(2).argmin(1)

    def inspect_first_root(self, scale: float = 1.0) -> dict[str, Any]:
        """Return the first root's entries for `Policy.inspect`, with the values multiplied by `scale`."""
        return {
            "choice": self.action[:1, None],
            "value": float(self.value[0]) * scale,
            "visit_counts": self.visit_counts[0],
            "q_values": self.q_values[0] * scale,
        }


def inspect_state(
    logits: np.ndarray, value: np.ndarray, legal: np.ndarray, result: SearchResult | None, *, scale: float
) -> dict[str, Any]:
    """Return `Policy.inspect` for a batch of one state, from a network's prediction and any search there."""
    prediction = {"probabilities": masked_softmax(logits, legal, 1.0)[0], "value": float(value[0]) * scale}
    if result is None:
        return prediction
    return prediction | {"network_value": prediction["value"]} | result.inspect_first_root(scale)
