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
from whyrl.search.latent_edges import EdgeModel, Edges
from whyrl.search.latent_model import (
    LATENT_LIMIT,
    CompiledLatentNetworks,
    LatentModel,
    LatentNetworks,
    support_to_scalar,
)


class ChanceUnroll(NamedTuple):
    """What a stochastic model predicts at the afterstates of K steps, and the codes that really followed."""

    code_logits: Tensor  # [K * batch, codes]
    value: Tensor  # [K * batch, bins]
    code: Tensor  # [K * batch]


class Unroll(NamedTuple):
    """The model's outputs over K steps, with gradients. The steps are stacked along the batch axis."""

    latent: Tensor  # [(K + 1) * batch, ...]
    policy_logits: Tensor  # [(K + 1) * batch, actions]
    value: Tensor  # [(K + 1) * batch, bins]
    reward: Tensor  # [K * batch, bins]
    turn_logit: Tensor | None  # [K * batch, 1], in two-player games: that the other player moves next
    chance: ChanceUnroll | None


@stateful("network", "return_scale", "reward_scale")
class MuZeroPolicy:
    """The representation, dynamics and prediction networks. It acts by searching in their latent space."""

    def __init__(self, env_spaces: Spaces, settings: MuZeroSettings) -> None:
        self._env_spaces = env_spaces
        self._play_search = settings.search_algorithm(playing=True)
        self._support = Support(settings.support_size)
        actions = env_spaces.actions
        self._edges = Edges(
            actions.mask_size, actions.num_continuous, settings.sampled_actions, settings.chance_codes
        )
        self.network = build_network(env_spaces, settings, self._edges, num_bins=self._support.num_bins)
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
    def edges(self) -> Edges:
        """The layout of the actions and the chance codes."""
        return self._edges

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
        root_action: np.ndarray | None = None,
    ) -> SearchResult:
        """Search from a batch of latent states, by default as in evaluation. `rng` adds exploration noise.

        Where actions are sampled, `root_action` [roots, width] is one of those at each root.
        """
        edges, networks, algorithm = self._edges, self.latent_networks, algorithm or self._play_search
        if edges.is_plain:
            return mcts.search(
                LatentModel(networks, latent, legal), algorithm, rng=rng, temperature=temperature
            )
        model = EdgeModel(networks, edges, latent, legal, rng=rng, root_action=root_action)
        result = mcts.search(model, algorithm, rng=rng, temperature=temperature)
        return result._replace(sampled_actions=model.root_actions) if edges.num_continuous else result

    def advance(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return what `LatentNetworks.step` does for a whole step, which takes the likeliest chance code."""
        edges, networks = self._edges, self.latent_networks
        step = networks.step(latent, action if edges.is_plain else edges.encode_actions(action))
        if not edges.num_codes:
            return step
        code = networks.predict(step[0])[0][:, edges.policy_size :].argmax(1)
        return networks.step(step[0], edges.encode_codes(code))

    def act(self, view: View) -> np.ndarray:
        """Return the best actions [num_envs, width] that a search finds."""
        return self.search(self.represent(view.obs), view.legal).action_rows

    def open_loop(self, observations: ObservationLayout, refresh: int) -> OpenLoopPolicy:
        """Return a policy with these weights that sees an observation only every `refresh` steps."""
        return OpenLoopPolicy(self, observations, refresh)

    # Training

    def unroll(self, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray | None = None) -> Unroll:
        """Apply h to `obs` [batch, obs_size], g for each of `actions` [K, batch], and f to each state.

        A stochastic model also needs the real `next_obs` [K, batch, obs_size], to know each chance code.
        """
        edges, latents, step_outputs = self._edges, [clip_latent(self.network.forward(obs)[0])], []
        afterstates, codes = [], []
        for step, action in enumerate(
            self.network.tensor(actions if edges.is_plain else edges.encode_actions(actions))
        ):
            latent, step_output = self._dynamics(latents[-1], action)
            if edges.num_codes:
                assert next_obs is not None
                afterstates.append(latent)
                codes.append(self._nearest_code(latent, self.latent_tensor(self.represent(next_obs[step]))))
                latent, step_output = self._dynamics(latent, codes[-1] + edges.size - edges.num_codes)
            latents.append(latent)
            step_outputs.append(step_output)
        latent, reward, turn_logit = torch.cat(latents), torch.cat(step_outputs), None
        sizes, chance = [edges.policy_size, edges.num_codes, num_bins := self._support.num_bins], None
        policy_logits, _, value = self._prediction(latent).split_with_sizes(sizes, 1)
        if afterstates:
            _, code_logits, afterstate_value = self._prediction(torch.cat(afterstates)).split_with_sizes(
                sizes, 1
            )
            chance = ChanceUnroll(code_logits, afterstate_value, torch.cat(codes))
        if self._env_spaces.num_players == 2:
            reward, turn_logit = reward.split_with_sizes([num_bins, 1], 1)
        return Unroll(latent, policy_logits, value, reward, turn_logit, chance)

    @torch.no_grad()
    def _nearest_code(self, afterstate: Tensor, target: Tensor) -> Tensor:
        """Return [batch]: the chance code that takes each afterstate nearest to its `target` latent."""
        count, size = self._edges.num_codes, self._edges.size
        edge = torch.arange(size - count, size, device=target.device).repeat(len(target))
        outcomes, _ = self._dynamics(afterstate.repeat_interleave(count, 0), edge)
        return (outcomes.unflatten(0, (-1, count)) - target[:, None]).square().flatten(2).sum(2).argmin(1)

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
        """Return the policy logits [batch, actions], or the mean of a continuous action, without a search."""
        return self._scores(self.latent_networks.predict(self.represent(obs))[0])

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the network's prediction and the search's statistics for a batch of one."""
        return self.inspect_latent(self.represent(view.obs), view.legal)

    def inspect_latent(self, latent: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        """Return what `inspect` does, for a batch of one latent state."""
        output, value = self.latent_networks.predict(latent)
        result, scale = self.search(latent, legal), self.return_scale
        if not self._edges.num_continuous:
            return inspect_state(self._scores(output), value, legal, result, scale=scale)
        mean, std = self._env_spaces.actions.unscale_gaussian(*self._edges.gaussian(output))
        values = {"value": float(result.value[0]) * scale, "network_value": float(value[0]) * scale}
        return {"choice": result.action_rows, "mean": mean[0], "std": std[0], **values}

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
        edges = self._edges
        edge = torch.nn.functional.pad(action, (0, edges.num_codes)) if edges.num_continuous else action
        next_latent, step_output = self._dynamics(latent.movedim(-1, 1), edge)
        if edges.num_codes:
            code = self._prediction(next_latent)[:, edges.policy_size : -self._support.num_bins].argmax(1)
            next_latent, step_output = self._dynamics(next_latent, code + edges.size - edges.num_codes)
        outputs = self._trace_prediction(next_latent) | {"next_latent": next_latent.movedim(1, -1)}
        outputs["reward"] = self._support.mean(step_output[:, : self._support.num_bins]) * self.reward_scale
        if self._env_spaces.num_players == 2:
            outputs["turn_passes"] = step_output[:, -1] > 0
        return outputs

    def latent_step(self, latent: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        """Return the numeric outputs of `trace_step` as a search computes them, to verify an export."""
        next_latent, reward, _turn_passes = self.advance(np.ascontiguousarray(latent), action)
        output, value = self.latent_networks.predict(next_latent)
        scale = self.return_scale
        return {
            "next_latent": next_latent,
            "reward": reward * scale,
            "value": value * scale,
            "scores": self._scores(output),
        }

    def _scores(self, output: np.ndarray) -> np.ndarray:
        edges = self._edges
        return edges.gaussian(output)[0] if edges.num_continuous else output[:, : edges.num_choices]

    def _trace_prediction(self, latent: Tensor) -> dict[str, Tensor]:
        output, num_bins = self._prediction(latent), self._support.num_bins
        value = self._support.mean(output[:, -num_bins:]) * self.return_scale
        size = self._edges.num_continuous
        return {
            "scores": output[:, :size].tanh() if size else output[:, : self._edges.num_choices],
            "value": value,
        }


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
