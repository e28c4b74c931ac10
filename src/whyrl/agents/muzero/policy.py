"""MuZero's learned model, and the search in it.

The representation function h encodes an observation as a latent state (the paper's hidden state). The
dynamics function g maps a latent state and an action to the next one and a reward. The prediction function f
maps a latent state to a policy and a value.

As an array, a latent state is [batch, size] or [batch, height, width, channels]. As a tensor, its channels
come first.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.muzero.networks import (
    REPRESENTATION,
    VectorDynamics,
    build_network,
    clip_latent,
    decoder_target,
)
from whyrl.agents.muzero.open_loop import OpenLoopPolicy
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.muzero.support import Support
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import stateful
from whyrl.nets.network import MAX_COMPILED_WEIGHTS, Network, ObservationTensors
from whyrl.search import mcts
from whyrl.search.base import SearchAlgorithm, SearchResult, inspect_state
from whyrl.search.latent_model import (
    LATENT_LIMIT,
    CompiledLatentNetworks,
    LatentModel,
    LatentNetworks,
    support_to_scalar,
)


class Unroll(NamedTuple):
    """The model's outputs over K steps, with gradients. The steps are stacked along the batch axis."""

    latent: Tensor  # [(K + 1) * batch, ...]
    policy_logits: Tensor  # [(K + 1) * batch, actions]
    value: Tensor  # [(K + 1) * batch, bins]
    reward: Tensor  # [K * batch, bins]
    turn_logit: Tensor | None  # [K * batch, 1], in two-player games: that the other player moves next


@stateful("network", "return_scale", "reward_scale")
class MuZeroPolicy:
    """The representation, dynamics and prediction networks. It acts by searching in their latent space."""

    def __init__(self, env_spaces: Spaces, settings: MuZeroSettings) -> None:
        self._env_spaces = env_spaces
        self._play_search = settings.search_algorithm(playing=True)
        self._support = Support(settings.support_size)
        self.network = build_network(env_spaces, settings, num_bins=self._support.num_bins)
        # The outputs of the value and reward heads, times these, are in the environment's reward units.
        self.return_scale = self.reward_scale = 1.0

        # Small MLPs on the CPU are searched by a Numba kernel, which reads the weights that PyTorch trains.
        self._dynamics, self._prediction = self.network.module["dynamics"], self.network.module["prediction"]
        self._compiled_layers: tuple[Any, ...] = ()
        is_small = sum(weights.numel() for weights in self._dynamics.parameters()) <= MAX_COMPILED_WEIGHTS
        if isinstance(self._dynamics, VectorDynamics) and is_small and settings.gpu < 0:
            mlp = self._dynamics.mlp
            tables = mlp.layer_table(), self._prediction.layer_table()  # type: ignore[operator]
            self._compiled_layers = (self.network.flat.numpy(), *tables, mlp.uses_tanh)

    @property
    def support(self) -> Support:
        """The bins of the value and reward heads."""
        return self._support

    @property
    def latent_networks(self) -> LatentNetworks:
        """The dynamics and prediction functions on arrays, with outputs in units of `return_scale`."""
        value_bins = self._support.bins
        reward_bins = value_bins * np.float32(self.reward_scale / self.return_scale)
        if self._compiled_layers:
            return CompiledLatentNetworks._make((*self._compiled_layers, reward_bins, value_bins))
        return TorchLatentNetworks(self.network, reward_bins, value_bins)

    # Acting

    def represent(self, obs: np.ndarray) -> np.ndarray:
        """Return the latent states h(obs) for `obs` [batch, obs_size], without gradients."""
        latent = np.moveaxis(self.network.infer(REPRESENTATION, obs), 1, -1)
        return latent.clip(-LATENT_LIMIT, LATENT_LIMIT)

    def value(self, latent: np.ndarray) -> np.ndarray:
        """Return the predicted values [batch] in the environment's reward units, without a search."""
        return self.latent_networks.predict(latent)[1] * self.return_scale

    def search(
        self,
        latent: np.ndarray,
        legal: np.ndarray,
        algorithm: SearchAlgorithm | None = None,
        *,
        rng: np.random.Generator | None = None,
        temperature: float | np.ndarray = 1.0,
    ) -> SearchResult:
        """Search from a batch of latent states, by default as in evaluation. `rng` adds exploration noise."""
        model = LatentModel(self.latent_networks, latent, legal)
        return mcts.search(model, algorithm or self._play_search, rng=rng, temperature=temperature)

    def act(self, view: View) -> np.ndarray:
        """Return the best actions [num_envs, 1] that a search finds."""
        return self.search(self.represent(view.obs), view.legal).action[:, None]

    def open_loop(self, observations: ObservationLayout, refresh: int) -> OpenLoopPolicy:
        """Return a policy with these weights that sees an observation only every `refresh` steps."""
        return OpenLoopPolicy(self, observations, refresh)

    # Training

    def unroll(self, obs: np.ndarray, actions: np.ndarray) -> Unroll:
        """Apply h to `obs` [batch, obs_size], g for each of `actions` [K, batch], and f to each state."""
        latents, step_outputs = [clip_latent(self.network.forward(obs)[0])], []
        for action in self.network.tensor(actions):
            latent, step_output = self._dynamics(latents[-1], action)
            latents.append(latent)
            step_outputs.append(step_output)
        latent, reward, turn_logit = torch.cat(latents), torch.cat(step_outputs), None
        num_actions, num_bins = self._env_spaces.actions.mask_size, self._support.num_bins
        policy_logits, value = self._prediction(latent).split_with_sizes([num_actions, num_bins], 1)
        if self._env_spaces.num_players == 2:
            reward, turn_logit = reward.split_with_sizes([num_bins, 1], 1)
        return Unroll(latent, policy_logits, value, reward, turn_logit)

    def to_scalar(self, output: Tensor) -> np.ndarray:
        """Return the means [rows] of a value or reward head's `output` [rows, bins], in that head's units."""
        return support_to_scalar(output.detach().contiguous().cpu().numpy(), 0, self._support.bins)

    def latent_tensor(self, latent: np.ndarray) -> Tensor:
        """Return an array of latent states as a tensor on the network's device."""
        return _to_tensor(self.network, latent)

    def decode(self, latent: Tensor) -> Tensor:
        """Return the decoder's flat reconstruction [rows, size] of each latent state's observation."""
        return self.network.module["decoder"](latent)

    def decoder_target(self, obs: np.ndarray) -> Tensor:
        """Return what `decode` should give [rows, size] for flat observations."""
        return decoder_target(self.network, self._env_spaces.observations, obs)

    # Inspection and export

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the policy logits [batch, actions], without a search."""
        return self.latent_networks.predict(self.represent(obs))[0]

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the network's prediction and the search's statistics for a batch of one."""
        return self.inspect_latent(self.represent(view.obs), view.legal)

    def inspect_latent(self, latent: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        """Return what `inspect` does, for a batch of one latent state."""
        logits, value = self.latent_networks.predict(latent)
        return inspect_state(logits, value, legal, self.search(latent, legal), scale=self.return_scale)

    @torch.no_grad()
    def decode_vector(self, latent: np.ndarray) -> np.ndarray:
        """Return the decoded latest frame [batch, entries] in the environment's units. Not for images."""
        decoded = self.decode(self.latent_tensor(latent)).cpu().numpy()
        normalizer, num_entries = self.network.normalizer, decoded.shape[1]
        return decoded / normalizer.scale[-num_entries:] + normalizer.mean[-num_entries:]

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the paper's initial inference using only PyTorch operations, for export to ONNX."""
        latent = clip_latent(self.network.trace(obs)[0])
        return self._trace_prediction(latent) | {"latent": latent.movedim(1, -1)}

    def trace_step(self, latent: Tensor, action: Tensor) -> dict[str, Tensor]:
        """Return the paper's recurrent inference using only PyTorch operations, for export to ONNX."""
        next_latent, step_output = self._dynamics(latent.movedim(-1, 1), action)
        outputs = self._trace_prediction(next_latent) | {"next_latent": next_latent.movedim(1, -1)}
        outputs["reward"] = self._support.mean(step_output[:, : self._support.num_bins]) * self.reward_scale
        if self._env_spaces.num_players == 2:
            outputs["turn_passes"] = step_output[:, -1] > 0
        return outputs

    def latent_step(self, latent: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        """Return the numeric outputs of `trace_step` as a search computes them, to verify an export."""
        networks = self.latent_networks
        next_latent, reward, _turn_passes = networks.step(np.ascontiguousarray(latent), action)
        logits, value = networks.predict(next_latent)
        scale = self.return_scale
        return {
            "next_latent": next_latent,
            "reward": reward * scale,
            "value": value * scale,
            "scores": logits,
        }

    def _trace_prediction(self, latent: Tensor) -> dict[str, Tensor]:
        output, num_bins = self._prediction(latent), self._support.num_bins
        value = self._support.mean(output[:, -num_bins:]) * self.return_scale
        return {"scores": output[:, :-num_bins], "value": value}


class TorchLatentNetworks:
    """Dynamics and prediction on arrays, run by PyTorch: for residual, large or GPU networks."""

    def __init__(self, network: Network, reward_bins: np.ndarray, value_bins: np.ndarray) -> None:
        self._network, self._reward_bins, self._value_bins = network, reward_bins, value_bins

    @torch.no_grad()
    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the policy logits [batch, actions] and the values [batch]."""
        output = self._network.module["prediction"](_to_tensor(self._network, latent)).cpu().numpy()
        num_actions = output.shape[1] - len(self._value_bins)
        return output[:, :num_actions], support_to_scalar(output, num_actions, self._value_bins)

    @torch.no_grad()
    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the next latent states, the rewards [batch], and whether the turn passes [batch]."""
        network = self._network
        next_latent, output = network.module["dynamics"](_to_tensor(network, latent), network.tensor(action))
        output = output.contiguous().cpu().numpy()
        has_turn_logit = output.shape[1] > len(self._reward_bins)
        turn_passes = (output[:, -1] > 0) & has_turn_logit
        reward = support_to_scalar(output, 0, self._reward_bins)
        return next_latent.movedim(1, -1).cpu().numpy(), reward, turn_passes


def _to_tensor(network: Network, latent: np.ndarray) -> Tensor:
    # The tensors are channels-last in memory, so moving the axis copies nothing.
    return network.tensor(latent).movedim(-1, 1)
