"""MuZero's learned model, and the search in it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.muzero.networks import REPRESENTATION, VectorDynamics, build_network, clip_latent
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.muzero.support import Support
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.nets.network import MAX_COMPILED_WEIGHTS, Network, ObservationTensors
from whyrl.search.base import SearchAlgorithm, SearchResult, inspect_prediction
from whyrl.search.latent_model import (
    LATENT_LIMIT,
    CompiledLatentNetworks,
    LatentModel,
    LatentNetworks,
    support_to_scalar,
)
from whyrl.search.mcts import search


class TorchLatentNetworks:
    def __init__(self, network: Network, reward_bins: np.ndarray, value_bins: np.ndarray) -> None:
        self._network, self._reward_bins, self._value_bins = network, reward_bins, value_bins

    @torch.no_grad()
    def predict(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        output = self._network.module["prediction"](self._tensor(latent)).cpu().numpy()
        actions = output.shape[1] - len(self._value_bins)
        return output[:, :actions], support_to_scalar(output, actions, self._value_bins)

    @torch.no_grad()
    def step(self, latent: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reached, outcome = self._network.module["dynamics"](
            self._tensor(latent), self._network.tensor(action)
        )
        outcome = outcome.contiguous().cpu().numpy()
        passes = (outcome[:, -1] > 0) & (outcome.shape[1] > len(self._reward_bins))
        return _as_array(reached), support_to_scalar(outcome, 0, self._reward_bins), passes

    def _tensor(self, latent: np.ndarray) -> Tensor:
        return as_tensor(self._network, latent)


# Planes are channels-last in memory, so as arrays they are [batch, height, width, channels].
def as_tensor(network: Network, latent: np.ndarray) -> Tensor:
    return network.tensor(latent).movedim(-1, 1)


def _as_array(latent: Tensor) -> np.ndarray:
    return latent.movedim(1, -1).cpu().numpy()


@stateful("network", "return_scale", "reward_scale")
class MuZeroPolicy:
    def __init__(self, env_spaces: Spaces, settings: MuZeroSettings) -> None:
        self._method, self._support = settings.search_algorithm(playing=True), Support(settings.support_size)
        self.network = build_network(env_spaces, settings, bins=self._support.num_bins)
        self.return_scale = self.reward_scale = (
            1.0  # the units of the two heads, in the environment's rewards
        )
        dynamics, prediction = self.network.module["dynamics"], self.network.module["prediction"]
        self._compiled: tuple[Any, ...] = ()
        is_small = sum(weights.numel() for weights in dynamics.parameters()) <= MAX_COMPILED_WEIGHTS
        if isinstance(dynamics, VectorDynamics) and is_small and settings.gpu < 0:
            tables = dynamics.mlp.layer_table(), prediction.layer_table()  # type: ignore[operator]
            self._compiled = (self.network.flat.numpy(), *tables, dynamics.mlp.uses_tanh)

    @property
    def latent_networks(self) -> LatentNetworks:
        """Its rewards and values are in units of `return_scale`."""
        bins = self._support.bins * np.float32(self.reward_scale / self.return_scale), self._support.bins
        if self._compiled:
            return CompiledLatentNetworks._make((*self._compiled, *bins))
        return TorchLatentNetworks(self.network, *bins)

    def represent(self, obs: np.ndarray) -> np.ndarray:
        latent = np.moveaxis(self.network.infer(REPRESENTATION, obs), 1, -1)
        return latent.clip(-LATENT_LIMIT, LATENT_LIMIT)

    def decode_vector(self, latent: np.ndarray) -> np.ndarray:
        """The latest frame, in the environment's units. Only for a decoder of vectors."""
        with torch.no_grad():
            decoded = self.network.module["decoder"](as_tensor(self.network, latent)).cpu().numpy()
        normalizer, entries = self.network.normalizer, decoded.shape[1]
        return decoded / normalizer.scale[-entries:] + normalizer.mean[-entries:]

    def search(
        self, latent: np.ndarray, legal: np.ndarray, method: SearchAlgorithm | None = None, **exploring: Any
    ) -> SearchResult:
        return search(LatentModel(self.latent_networks, latent, legal), method or self._method, **exploring)

    def act(self, view: View) -> np.ndarray:
        return self.search(self.represent(view.obs), view.legal).action[:, None]

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        return self.latent_networks.predict(self.represent(obs))[0]

    def trace(self, seen: ObservationTensors, memory: Tensor | None) -> dict[str, Tensor]:
        return self._traced_prediction(clip_latent(self.network.trace(seen)[0]), "latent")

    def trace_step(self, latent: Tensor, choice: Tensor) -> dict[str, Tensor]:
        """One imagined step, as `trace` has the first."""
        reached, outcome = self.network.module["dynamics"](latent.movedim(-1, 1), choice)
        width = self._support.num_bins
        found = {"reward": self._support.mean(outcome[:, :width]) * self.reward_scale}
        found |= {"turn_passes": outcome[:, -1] > 0} if outcome.shape[1] > width else {}
        return self._traced_prediction(reached, "next_latent") | found

    def inspect(self, view: View) -> dict[str, Any]:
        return self.inspect_latent(self.represent(view.obs), view.legal)

    def inspect_latent(self, latent: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        logits, value = self.latent_networks.predict(latent)
        unaided = inspect_prediction(logits[0], legal[0], float(value[0]) * self.return_scale)
        searched = self.search(latent, legal).inspect_first_root(self.return_scale)
        return unaided | {"network_value": unaided["value"]} | searched

    def _traced_prediction(self, latent: Tensor, name: str) -> dict[str, Tensor]:
        output, width = self.network.module["prediction"](latent), self._support.num_bins
        value = self._support.mean(output[:, -width:]) * self.return_scale
        return {"scores": output[:, :-width], "value": value, name: latent.movedim(1, -1)}
