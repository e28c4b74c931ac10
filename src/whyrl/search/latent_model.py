"""A learned model made of two MLPs. It is compiled, so a whole search runs without Python."""

from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.nets.compiled import mlp_forward
from whyrl.search.contract import Method, Node
from whyrl.search.search import descend
from whyrl.search.tree import Tree, attach


class LatentNetworks(NamedTuple):
    """The layer tables of two ReLU networks, as `mlp_forward` takes them."""

    weights: np.ndarray
    dynamics: np.ndarray  # latent state and one-hot action -> next latent state, then the reward
    prediction: np.ndarray  # latent state -> logits, then the value


class LatentModel:
    """For one player. Only the roots know which actions are legal."""

    def __init__(self, networks: LatentNetworks, latent: np.ndarray, legal: np.ndarray) -> None:
        self._networks, self._latent, self._legal = networks, latent, legal

    def root(self, nodes: int) -> Node:
        self._states = np.empty((nodes, *self._latent.shape), np.float32)
        self._states[0] = self._latent
        logits, value = _predict(self._networks, self._states[0])
        return Node(logits, value, self._legal, np.zeros(len(value), np.int8), np.zeros_like(value))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> Node:
        logits, value, reward = _expand(self._networks, self._states, parent, action, node)
        return Node(logits, value, np.ones_like(self._legal), np.zeros(len(value), np.int8), reward)

    def grow(self, tree: Tree, method: Method) -> None:
        _grow(tree, method, self._networks, self._states)


@njit(cache=True)
def _predict(networks: LatentNetworks, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    output = mlp_forward(networks.weights, networks.prediction, False, latent)
    return output[:, :-1], output[:, -1]


@njit(cache=True)
def _expand(
    networks: LatentNetworks, states: np.ndarray, parent: np.ndarray, action: np.ndarray, node: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    _, roots, size = states.shape
    inputs = np.zeros((roots, networks.dynamics[0, 0]), np.float32)
    for root in range(roots):
        for entry in range(size):
            inputs[root, entry] = states[parent[root], root, entry]
        inputs[root, size + action[root]] = 1
    output = mlp_forward(networks.weights, networks.dynamics, False, inputs)
    for root in range(roots):
        for entry in range(size):
            states[node, root, entry] = output[root, entry]
    logits, value = _predict(networks, states[node])
    return logits, value, output[:, size]


@njit(cache=True)
def _grow(tree: Tree, method: Method, networks: LatentNetworks, states: np.ndarray) -> None:
    roots, nodes, actions = tree.prior.shape
    legal, to_play = np.ones((roots, actions), np.bool_), np.zeros(roots, np.int8)
    for node in range(1, nodes):
        descend(tree, method)
        logits, value, reward = _expand(networks, states, tree.edge[0], tree.edge[1], node)
        attach(tree, node, method.gamma, logits, value, legal, to_play, reward)
