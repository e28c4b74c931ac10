"""A sum tree, for sampling slots in proportion to their weights.

Node 1 is the root, node n has children 2n and 2n + 1, and the leaves follow the inner nodes, at any size.
A parent is always recomputed from its children, never adjusted by a difference, so no error can accumulate.
"""

import numpy as np

from whyrl.core.state import stateful
from whyrl.system.jit import njit_on_first_call

_SUM, _MAX = 0, 1


@njit_on_first_call("void(float64[:, ::1], int64[::1], float64[::1])", cache=True)
def _set(nodes: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> None:
    for index in range(len(slots)):
        node = len(nodes) // 2 + slots[index]
        nodes[node, _SUM] = nodes[node, _MAX] = weights[index]
        while node > 1:
            node //= 2
            nodes[node, _SUM] = nodes[2 * node, _SUM] + nodes[2 * node + 1, _SUM]
            nodes[node, _MAX] = max(nodes[2 * node, _MAX], nodes[2 * node + 1, _MAX])


@njit_on_first_call("int64[::1](float64[:, ::1], float64[::1])", cache=True)
def _find(nodes: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    capacity = len(nodes) // 2
    slots = np.empty(len(quantiles), np.int64)
    for index in range(len(quantiles)):
        node, remaining = 1, quantiles[index] * nodes[1, _SUM]
        while node < capacity:
            node *= 2
            # Rounding can leave a remainder that points past the last weight, into an empty branch.
            if remaining >= nodes[node, _SUM] and nodes[node + 1, _SUM] > 0:
                remaining -= nodes[node, _SUM]
                node += 1
        slots[index] = node - capacity
    return slots


@stateful("nodes")
class SumTree:
    """A weight for each slot, in a binary tree that holds the sum and the maximum of each subtree."""

    BYTES_PER_SLOT = 32

    def __init__(self, capacity: int) -> None:
        self.nodes = np.zeros((2 * capacity, 2))

    @property
    def largest(self) -> float:
        """The largest weight."""
        return float(self.nodes[1, _MAX])

    def get(self, slots: np.ndarray) -> np.ndarray:
        """Return the weights of `slots`."""
        return self.nodes[len(self.nodes) // 2 + slots, _SUM]

    def set(self, slots: np.ndarray, weights: np.ndarray) -> None:
        """Set the weights of `slots`."""
        _set(self.nodes, slots, weights)

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the slot at each quantile, in [0, 1], of the cumulative weight. Its weight is never zero."""
        return _find(self.nodes, quantiles)
