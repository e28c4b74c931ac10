"""A learned model as a search model. One made of MLPs is compiled, so a whole search runs without Python."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import mlp_forward
from whyrl.search.base import NodeOutput, SearchAlgorithm
from whyrl.search.mcts import select_leaves
from whyrl.search.tree import Tree, expand_and_back_up

LATENT_LIMIT = 8.0  # No entry of a latent state is larger, however long the model runs on its own.


class LatentNetworks(Protocol):
    """Values and rewards are in the same unit, and are the mover's."""

    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits [batch, actions] and values [batch]."""

    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next latent states, the rewards, and whether the turn passes."""


class CompiledLatentNetworks(NamedTuple):
    """The layer tables of two networks, as `mlp_forward` takes them. `expectation` says what bins are."""

    weights: np.ndarray
    dynamics: np.ndarray  # latent state, one-hot action -> its change, the reward, perhaps a logit of passing
    prediction: np.ndarray  # latent state -> logits, the value
    uses_tanh: bool
    reward_bins: np.ndarray
    value_bins: np.ndarray

    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _predict(self, latent)

    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _advance(self, latent, np.ascontiguousarray(action, np.int64))


class LatentModel:
    """Only the roots know which actions are legal, and their mover is called player 0."""

    def __init__(self, imagination: LatentNetworks, latent: np.ndarray, legal: np.ndarray) -> None:
        self._imagination, self._latent, self._legal = imagination, latent, legal
        self._rows = np.arange(len(latent))

    @property
    def grow(self) -> Callable[[Tree, SearchAlgorithm], None] | None:
        """As an attribute it would be a cycle, and each search's states would wait for the collector."""
        networks = self._imagination
        return partial(self._grow, networks) if isinstance(networks, CompiledLatentNetworks) else None

    def root(self, nodes: int) -> NodeOutput:
        self._states = np.empty((nodes, *self._latent.shape), np.float32)
        self._to_play = np.zeros((nodes, len(self._latent)), np.int8)
        self._states[0] = self._latent
        logits, value = self._imagination.predict(self._states[0])
        return NodeOutput(logits, value, self._legal, self._to_play[0], np.zeros_like(value))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        self._states[node], reward, passes = self._imagination.step(self._states[parent, self._rows], action)
        self._to_play[node] = self._to_play[parent, self._rows] ^ passes
        logits, value = self._imagination.predict(self._states[node])
        return NodeOutput(logits, value, np.ones_like(self._legal), self._to_play[node], reward)

    def _grow(self, imagination: CompiledLatentNetworks, tree: Tree, method: SearchAlgorithm) -> None:
        _grow(tree, method, imagination, self._states, self._to_play)


@njit(cache=True, error_model="numpy")
def support_to_scalar(output: np.ndarray, first: int, bins: np.ndarray) -> np.ndarray:
    """The numbers that the columns from `first` on stand for: logits of the `bins`, or a multiple of one."""
    mean = np.empty(len(output), np.float32)
    for row in range(len(output)):
        highest, total, weighted = output[row, first], np.float32(0), np.float32(0)
        if len(bins) == 1:
            mean[row] = highest * bins[0]
            continue
        for index in range(len(bins)):
            highest = max(highest, output[row, first + index])
        for index in range(len(bins)):
            weight = np.exp(output[row, first + index] - highest)
            total, weighted = total + weight, weighted + weight * bins[index]
        mean[row] = weighted / total
    return mean


@njit(cache=True)
def _predict(networks: CompiledLatentNetworks, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    output = mlp_forward(networks.weights, networks.prediction, networks.uses_tanh, latent)
    actions = output.shape[1] - len(networks.value_bins)
    return output[:, :actions], support_to_scalar(output, actions, networks.value_bins)


@njit(cache=True)
def _advance(
    networks: CompiledLatentNetworks, latent: np.ndarray, action: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (rows, size), limit = latent.shape, np.float32(LATENT_LIMIT)
    inputs = np.zeros((rows, networks.dynamics[0, 0]), np.float32)
    for row in range(rows):
        for entry in range(size):
            inputs[row, entry] = latent[row, entry]
        inputs[row, size + action[row]] = 1
    output = mlp_forward(networks.weights, networks.dynamics, networks.uses_tanh, inputs)
    reached, passes = np.empty((rows, size), np.float32), np.empty(rows, np.bool_)
    has_turns = output.shape[1] > size + len(networks.reward_bins)
    for row in range(rows):
        for entry in range(size):
            reached[row, entry] = min(max(latent[row, entry] + output[row, entry], -limit), limit)
        passes[row] = has_turns and output[row, -1] > 0
    return reached, support_to_scalar(output, size, networks.reward_bins), passes


@njit(cache=True)
def _grow(
    tree: Tree,
    method: SearchAlgorithm,
    networks: CompiledLatentNetworks,
    states: np.ndarray,
    to_play: np.ndarray,
) -> None:
    nodes, roots, size = states.shape
    legal, parents = np.ones((roots, tree.prior.shape[2]), np.bool_), np.empty((roots, size), np.float32)
    for node in range(1, nodes):
        select_leaves(tree, method)
        for root in range(roots):
            parent = tree.leaf_edge[0, root]
            for entry in range(size):
                parents[root, entry] = states[parent, root, entry]
        reached, reward, passes = _advance(networks, parents, tree.leaf_edge[1])
        for root in range(roots):
            to_play[node, root] = to_play[tree.leaf_edge[0, root], root] ^ passes[root]
            for entry in range(size):
                states[node, root, entry] = reached[root, entry]
        logits, value = _predict(networks, reached)
        expand_and_back_up(tree, node, method.gamma, logits, value, legal, to_play[node], reward)
