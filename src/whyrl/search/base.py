"""What a search asks of a model, how it is told to search, and what it finds."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl.core.spaces.sampling import masked_softmax


class NodeOutput(NamedTuple):
    """One state for each root. With no legal action it is terminal, and its value is exactly zero."""

    logits: np.ndarray  # [roots, actions] float32
    value: np.ndarray  # [roots] float32, for the player to move
    legal: np.ndarray  # [roots, actions] bool
    to_play: np.ndarray  # [roots] int8
    reward: np.ndarray  # [roots] float32, for the player who moved here


class SearchModel(Protocol):
    """It keeps its own states, real or learned, under the numbers that the tree gives its nodes.

    A compiled model may also offer `grow(tree, method)`, which runs every simulation in one call.
    """

    def root(self, nodes: int) -> NodeOutput:
        """Node 0. It makes room for `nodes` states under each root."""

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """For each root, the state that `action` leads to from node `parent`. It is kept as `node`."""


class SearchAlgorithm(NamedTuple):
    """How to search. docs/alphazero.md gives the formulas."""

    simulations: int
    gumbel: bool = False
    gamma: float = 1.0
    min_value_range: float = 0.01  # Scaling by a smaller range would blow noise up into certainty.
    c1: float = 1.25
    c2: float = 19652.0
    dirichlet_alpha: float = 0.3
    dirichlet_fraction: float = 0.25
    gumbel_actions: int = 16
    gumbel_c_scale: float = 0.1


class SearchResult(NamedTuple):
    action: np.ndarray  # [roots]
    policy: np.ndarray  # [roots, actions]: better than the prior, and so its training target
    value: np.ndarray  # [roots]: of the action that `policy` favours, for the player to move
    visit_counts: np.ndarray  # [roots, actions]
    q_values: np.ndarray  # [roots, actions]: NaN where unvisited
    prior: np.ndarray  # [roots, actions]: with any root noise

    def inspect_first_root(self, scale: float = 1.0) -> dict[str, Any]:
        """As `inspect` gives it, with values in units of `scale`."""
        return {
            "choice": self.action[:1, None],
            "value": float(self.value[0]) * scale,
            "visit_counts": self.visit_counts[0],
            "q_values": self.q_values[0] * scale,
        }


def inspect_prediction(logits: np.ndarray, legal: np.ndarray, value: float) -> dict[str, Any]:
    """What a network makes of one state before any search, as `inspect` gives it."""
    return {"probabilities": masked_softmax(logits[None], legal[None], 1.0)[0], "value": value}
