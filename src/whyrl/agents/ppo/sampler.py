"""How PPO puts a stretch through its network: the part that depends on whether there is a memory."""

from typing import Protocol

import numpy as np

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.core.records import Experience, View
from whyrl.core.state import stateful
from whyrl.nets.compiled_pass import Pass


class Reader(Protocol):
    @property
    def trail_steps(self) -> int:
        """Consecutive steps of one copy that are learned from together."""

    def explore(self, view: View, rng: np.random.Generator) -> np.ndarray: ...

    def values(self, stretch: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Of `obs` and `final_obs`. It is called once for each stretch, before the two below."""

    def actor_outputs(self, obs: np.ndarray) -> np.ndarray:
        """For all rows of the stretch."""

    def forward(self, obs: np.ndarray, rows: np.ndarray) -> Pass:
        """The actor's and critic's outputs for these `rows` [time, trails] of it, whose `obs` is given."""


def leads_out_of_sight(stretch: Experience) -> np.ndarray:
    """[time, copies]: where `final_obs` is not the next step's `obs`, so its value is not known already."""
    unknown = np.roll(stretch.first, -1, axis=0)
    unknown[-1] = True
    return unknown


@stateful()
class StepReader:
    """Each step stands alone."""

    trail_steps = 1

    def __init__(self, policy: PPOPolicy) -> None:
        self._policy = policy

    def explore(self, view: View, rng: np.random.Generator) -> np.ndarray:
        return self._policy.explore(view.obs, view.legal, rng)

    def values(self, stretch: Experience) -> tuple[np.ndarray, np.ndarray]:
        value = self._policy.value(stretch.flat().obs).reshape(stretch.reward.shape)
        final_value, unknown = np.roll(value, -1, axis=0), leads_out_of_sight(stretch)
        final_value[unknown] = self._policy.value(stretch.final_obs[unknown])
        return value, final_value

    def actor_outputs(self, obs: np.ndarray) -> np.ndarray:
        return self._policy.network.infer("actor", obs)

    def forward(self, obs: np.ndarray, rows: np.ndarray) -> Pass:
        return self._policy.network.learning_pass(obs)
