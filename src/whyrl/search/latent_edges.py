"""MuZero's search model where the actions are sampled, or chance follows each action, or both.

Sampled MuZero (Hubert et al. 2021) draws some continuous actions at each node, and searches among those.
Stochastic MuZero (Antonoglou et al. 2022) splits a step in two: the action leads to an afterstate, and one
of several learned chance codes leads on from there. One dynamics network takes both kinds of edge.
"""

from typing import NamedTuple

import numpy as np

from whyrl.search.base import NodeOutput
from whyrl.search.latent_model import LatentNetworks
from whyrl.search.tree import CHANCE

MIN_STD = 0.1  # of a continuous action that runs from -1 to 1. The largest is 1.
_ROOT_WIDENING = 3.0  # of the std, for half of the root's actions, as in EfficientZero V2


class Edges(NamedTuple):
    """The layout of the dynamics network's input, and of the prediction network's output before the value.

    An edge is the action, one-hot or continuous, and then the chance code, one-hot. One of the two is zero.
    The output is the policy, as logits or as a Gaussian's means and stds, and then the logits of the codes.
    """

    num_choices: int  # 0 if the action is continuous
    num_continuous: int
    num_samples: int  # of continuous actions, at each node
    num_codes: int  # 0 for a deterministic model

    @property
    def is_plain(self) -> bool:
        """Whether an edge is only a discrete action."""
        return not (self.num_continuous or self.num_codes)

    @property
    def size(self) -> int:
        """The number of entries of an edge."""
        return self.num_choices + self.num_continuous + self.num_codes

    @property
    def policy_size(self) -> int:
        """The number of outputs that describe the policy."""
        return self.num_choices + 2 * self.num_continuous

    def actions_of(self, rows: np.ndarray) -> np.ndarray:
        """Return actions [..., width] as the model takes them: indices [...], or as they are."""
        return rows if self.num_continuous else rows[..., 0]

    def encode_actions(self, action: np.ndarray) -> np.ndarray:
        """Return the edges [..., size] of some actions."""
        if not self.num_continuous:
            return np.eye(self.num_choices, self.size, dtype=np.float32)[action]
        return np.concatenate((action, np.zeros((*action.shape[:-1], self.num_codes))), -1, dtype=np.float32)

    def encode_codes(self, code: np.ndarray) -> np.ndarray:
        """Return the edges [..., size] of some chance codes."""
        return np.eye(self.num_codes, self.size, self.size - self.num_codes, np.float32)[code]

    def gaussian(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the std [batch, continuous] of the policy in a prediction's output."""
        mean, std = np.split(np.tanh(output[:, : self.policy_size]), 2, 1)
        return mean, MIN_STD + (1 - MIN_STD) * (1 + std) / 2


class EdgeModel:
    """A `SearchModel` over latent states and afterstates.

    Without `rng`, every search samples with the same noise, so the policy is deterministic. `root_action`
    [roots, continuous] takes the place of the last sample at each root.
    """

    compiled_simulations = None

    def __init__(
        self,
        networks: LatentNetworks,
        edges: Edges,
        latent: np.ndarray,
        legal: np.ndarray,
        *,
        rng: np.random.Generator | None = None,
        root_action: np.ndarray | None = None,
    ) -> None:
        self._networks, self._edges, self._root_latent, self._legal = networks, edges, latent, legal
        self._rng, self._root_action, self._roots = rng, root_action, np.arange(len(latent))
        self._num_actions, self.max_outcomes = edges.num_choices or edges.num_samples, edges.num_codes

    @property
    def root_actions(self) -> np.ndarray:
        """The continuous actions [roots, samples, continuous] that the roots' children stand for."""
        return self._actions[0]

    def root(self, num_nodes: int) -> NodeOutput:
        """Return the output for the root states, and allocate `num_nodes` latent states for each tree."""
        edges, shape = self._edges, (num_nodes, len(self._roots))
        self._latents = np.empty((num_nodes, *self._root_latent.shape), np.float32)
        self._to_play, self._is_chance = np.zeros(shape, np.int8), np.zeros(shape, bool)
        self._latents[0] = self._root_latent
        output, value = self._networks.predict(self._latents[0])
        logits, legal = np.ascontiguousarray(output[:, : edges.num_choices]), self._legal
        if edges.num_continuous:
            samples = (edges.num_samples, edges.num_continuous)
            if self._rng:
                self._actions = self._rng.standard_normal((*shape, *samples), np.float32)
            else:
                noise = np.random.default_rng(0).standard_normal((num_nodes, 1, *samples), np.float32)
                self._actions = noise.repeat(len(self._roots), 1)
            self._actions[:, :, 0] = 0  # The first sample is the mean.
            self._actions[0, :, (edges.num_samples + 1) // 2 :] *= _ROOT_WIDENING
            self._sample(0, output)
            if self._root_action is not None:
                self._actions[0, :, -1] = self._root_action
            # The samples follow the policy already, so a prior that did too would count it twice.
            logits, legal = (np.ones((len(value), edges.num_samples), dtype) for dtype in (np.float32, bool))
        return NodeOutput.of(logits, value, legal, self._to_play[0], np.zeros_like(value))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        """Follow the action or the code `action` [roots] from `parent`, and return the output for `node`."""
        edges, roots, num_actions = self._edges, self._roots, self._num_actions
        is_code = self._is_chance[parent, roots]
        index = np.where(is_code, 0, action)
        edge = edges.encode_actions(self._actions[parent, roots, index] if edges.num_continuous else index)
        if edges.num_codes:
            edge[is_code] = edges.encode_codes(action[is_code])
        self._latents[node], reward, turn_passes = self._networks.step(self._latents[parent, roots], edge)
        self._is_chance[node] = is_chance = ~is_code & (edges.num_codes > 0)
        self._to_play[node] = self._to_play[parent, roots] ^ (turn_passes & ~is_chance)
        output, value = self._networks.predict(self._latents[node])

        logits = np.zeros((len(roots), max(num_actions, edges.num_codes)), np.float32)
        logits[:, : edges.num_choices] = output[:, : edges.num_choices]
        logits[is_chance, : edges.num_codes] = output[is_chance, edges.policy_size :]
        legal = np.arange(logits.shape[1]) < np.where(is_chance, edges.num_codes, num_actions)[:, None]
        if edges.num_continuous:
            self._sample(node, output)
        kind = (is_chance * CHANCE).astype(np.int8)
        return NodeOutput(logits, value, legal, self._to_play[node], reward * ~is_chance, kind)

    def _sample(self, node: int, output: np.ndarray) -> None:
        """Turn a node's noise into actions."""
        mean, std = self._edges.gaussian(output)
        self._actions[node] = (mean[:, None] + std[:, None] * self._actions[node]).clip(-1, 1)
