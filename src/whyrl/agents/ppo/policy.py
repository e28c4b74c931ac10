"""PPO's actor and critic."""

from typing import Any

import numpy as np
from torch import Tensor

from whyrl.agents.ppo.action_distribution import ACTOR_GAIN, ActionDistribution, noise_parameters
from whyrl.agents.ppo.settings import BasePPOSettings
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.nets.network import Head, Network, ObservationTensors


@stateful("network", "return_scale")
class PPOPolicy:
    def __init__(self, env_spaces: Spaces, settings: BasePPOSettings) -> None:
        actions = env_spaces.actions
        heads = {
            "actor": Head(actions.mask_size + actions.num_continuous, gain=ACTOR_GAIN),
            "critic": Head(1),
        }
        free = noise_parameters(actions, settings)
        self.network = Network(env_spaces.observations, settings, heads, free_parameters=free)
        self._outputs = ActionDistribution(actions, self.network)
        self.return_scale = 1.0  # the critic's unit, in the environment's rewards

    @property
    def outputs(self) -> ActionDistribution:
        return self._outputs

    def act(self, view: View) -> np.ndarray:
        return self._outputs.most_likely(self.network.infer("actor", view.obs), view.legal)

    def explore(self, obs: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._outputs.sample(self.network.infer("actor", obs), legal, rng)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        return self.network.infer("actor", obs)

    def trace(self, seen: ObservationTensors, memory: Tensor | None) -> dict[str, Tensor]:
        return {"scores": self.network.trace(seen)[0]}

    def value(self, obs: np.ndarray) -> np.ndarray:
        """[batch], in the critic's unit."""
        return self.network.infer("critic", obs)[:, 0].astype(np.float64)

    def inspect(self, view: View) -> dict[str, Any]:
        found = self._outputs.describe(self.network.infer("actor", view.obs), view.legal)
        return {"value": float(self.value(view.obs)[0] * self.return_scale), **found}
