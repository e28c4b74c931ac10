"""MuZero's search model: learned dynamics in a latent space.

If its networks are MLPs, they are compiled with the search, which then runs without returning to Python.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import mlp_forward
from whyrl.search.base import NodeOutput, SearchAlgorithm
from whyrl.search.mcts import select_leaves
from whyrl.search.tree import Tree, expand_and_back_up

LATENT_LIMIT = 8.0  # Latent states are clipped to +-this, so that a long unroll cannot diverge.


class LatentNetworks(Protocol):
    """MuZero's prediction and dynamics functions. Values and rewards share a unit, and are the mover's."""

    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the policy logits [batch, actions] and the values [batch]."""

    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the next latent states, the rewards [batch], and whether the turn passes [batch].

        `action` is an index [batch], or an edge [batch, size] of `Edges`.
        """


class CompiledLatentNetworks(NamedTuple):
    """`LatentNetworks` over two MLPs, given as flat weights and the layer tables of `mlp_forward`."""

    weights: np.ndarray
    dynamics: np.ndarray  # (latent, one-hot action) -> (latent change, reward, in games a turn-passes logit)
    prediction: np.ndarray  # latent -> (policy logits, value)
    uses_tanh: bool
    reward_bins: np.ndarray
    value_bins: np.ndarray

    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the policy logits [batch, actions] and the values [batch]."""
        return _predict(self, latent)

    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the next latent states, the rewards [batch], and whether the turn passes [batch]."""
        if action.ndim == 1:
            return _step(self, latent, np.ascontiguousarray(action, np.int64))
        return _apply_dynamics(self, np.concatenate((latent, action), 1, dtype=np.float32), latent.shape[1])


class LatentModel:
    """A `SearchModel` over latent states. Only the roots mask illegal actions, and player 0 moves there."""

    def __init__(self, networks: LatentNetworks, latent: np.ndarray, legal: np.ndarray) -> None:
        self._networks, self._root_latent, self._legal = networks, latent, legal
        self._roots, self.max_outcomes = np.arange(len(latent)), 0

    @property
    def compiled_simulations(self) -> Callable[[Tree, SearchAlgorithm], None] | None:
        """The function that runs all simulations, if the networks are compiled. Call `root` first."""
        if not isinstance(self._networks, CompiledLatentNetworks):
            return None
        return partial(_run_simulations, self._networks, self._latents, self._to_play)

    def root(self, num_nodes: int) -> NodeOutput:
        """Return the output for the root states, and allocate `num_nodes` latent states for each tree."""
        self._latents = np.empty((num_nodes, *self._root_latent.shape), np.float32)
        self._to_play = np.zeros((num_nodes, len(self._root_latent)), np.int8)
        self._latents[0] = self._root_latent
        logits, value = self._networks.predict(self._latents[0])
        return NodeOutput.of(logits, value, self._legal, self._to_play[0], np.zeros_like(value))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """Apply the dynamics to `parent` and `action` [roots], and return the output for the new `node`."""
        self._latents[node], reward, turn_passes = self._networks.step(
            self._latents[parent, self._roots], action
        )
        self._to_play[node] = self._to_play[parent, self._roots] ^ turn_passes
        logits, value = self._networks.predict(self._latents[node])
        return NodeOutput.of(logits, value, np.ones_like(self._legal), self._to_play[node], reward)


@njit(cache=True, error_model="numpy")
def support_to_scalar(output: np.ndarray, start: int, bins: np.ndarray) -> np.ndarray:
    """Return [rows]: the mean of `bins` under the logits in the columns of `output` from `start` on.

    With a single bin there is no distribution, and the result is that column times the bin.
    """
    mean = np.empty(len(output), np.float32)
    for row in range(len(output)):
        max_logit, total, weighted = output[row, start], np.float32(0), np.float32(0)
        if len(bins) == 1:
            mean[row] = max_logit * bins[0]
            continue
        for index in range(len(bins)):
            max_logit = max(max_logit, output[row, start + index])
        for index in range(len(bins)):
            weight = np.exp(output[row, start + index] - max_logit)
            total, weighted = total + weight, weighted + weight * bins[index]
        mean[row] = weighted / total
    return mean


@njit(cache=True)
def _predict(networks: CompiledLatentNetworks, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    output = mlp_forward(networks.weights, networks.prediction, networks.uses_tanh, latent)
    actions = output.shape[1] - len(networks.value_bins)
    return output[:, :actions], support_to_scalar(output, actions, networks.value_bins)


@njit(cache=True)
def _step(
    networks: CompiledLatentNetworks, latent: np.ndarray, action: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, size = latent.shape
    inputs = np.zeros((rows, networks.dynamics[0, 0]), np.float32)
    for row in range(rows):
        for index in range(size):
            inputs[row, index] = latent[row, index]
        inputs[row, size + action[row]] = 1
    return _apply_dynamics(networks, inputs, size)


@njit(cache=True)
def _apply_dynamics(
    networks: CompiledLatentNetworks, inputs: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what `step` does, for rows that each have a latent state of that `size`, and then an edge."""
    rows, limit = len(inputs), np.float32(LATENT_LIMIT)
    output = mlp_forward(networks.weights, networks.dynamics, networks.uses_tanh, inputs)
    next_latent, turn_passes = np.empty((rows, size), np.float32), np.empty(rows, np.bool_)
    has_turns = output.shape[1] > size + len(networks.reward_bins)
    for row in range(rows):
        for index in range(size):
            next_latent[row, index] = min(max(inputs[row, index] + output[row, index], -limit), limit)
        turn_passes[row] = has_turns and output[row, -1] > 0
    return next_latent, support_to_scalar(output, size, networks.reward_bins), turn_passes


@njit(cache=True)
def _run_simulations(
    networks: CompiledLatentNetworks,
    latents: np.ndarray,
    to_play: np.ndarray,
    tree: Tree,
    algorithm: SearchAlgorithm,
) -> None:
    """Run every simulation, as the loop of `mcts.search` does with `LatentModel.expand`."""
    num_nodes, roots, size = latents.shape
    legal, parents = np.ones((roots, tree.prior.shape[2]), np.bool_), np.empty((roots, size), np.float32)
    kind = np.zeros(roots, np.int8)
    for node in range(1, num_nodes):
        select_leaves(tree, algorithm)
        for root in range(roots):
            parent = tree.leaf_edge[0, root]
            for index in range(size):
                parents[root, index] = latents[parent, root, index]
        next_latent, reward, turn_passes = _step(networks, parents, tree.leaf_edge[1])
        for root in range(roots):
            to_play[node, root] = to_play[tree.leaf_edge[0, root], root] ^ turn_passes[root]
            for index in range(size):
                latents[node, root, index] = next_latent[root, index]
        logits, value = _predict(networks, next_latent)
        expand_and_back_up(
            tree,
            node,
            algorithm.gamma,
            False,
            logits,
            value,
            legal,
            to_play[node],
            reward,
            kind,
        )
