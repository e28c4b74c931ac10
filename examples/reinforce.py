"""REINFORCE (Williams 1992), as the smallest algorithm that whyrl can hold. See docs/architecture.md.

It is written against whyrl's insides, which may change, so it belongs in the source tree.
"""

from typing import Any, ClassVar, Literal

import numpy as np
import torch

from whyrl.agents.algorithm import Algorithm
from whyrl.config.settings import Settings
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax, masked_sample, masked_softmax
from whyrl.core.state import stateful
from whyrl.data.replay.returns import generalized_advantages
from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.network import Head, Network
from whyrl.nets.optimizer import Adam


class ReinforceSettings(Settings):
    LIVE: ClassVar = ("learning_rate",)
    algorithm: Literal["reinforce"] = "reinforce"


@stateful("network")
class Policy:
    def __init__(self, env_spaces: Spaces, settings: Settings) -> None:
        self.network = Network(
            env_spaces.observations, settings, {"logits": Head(env_spaces.actions.mask_size, 0.01)}
        )
        self._choices = env_spaces.actions.discrete_sizes

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        return self.network.infer("logits", obs)

    def act(self, view: View) -> np.ndarray:
        return masked_argmax(self.action_scores(view.obs), view.legal, self._choices)

    def inspect(self, view: View) -> dict[str, Any]:
        return {"probabilities": masked_softmax(self.action_scores(view.obs), view.legal, 1.0)[0]}


@stateful("policy", "optimizer", "rng", "stretch", "updates_due")
class Reinforce:
    def __init__(self, env_spaces: Spaces, settings: Settings) -> None:
        self._settings, self._choices = settings, env_spaces.actions.discrete_sizes
        self.policy = Policy(env_spaces, settings)
        self.optimizer = Adam(self.policy.network, epsilon=1e-5)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.stretch = env_spaces.empty_experience(settings.rollout_steps, settings.num_envs)
        self.updates_due = 0

    def apply_schedules(self, settings: Settings, progress: Progress) -> dict[str, float]:
        self._learning_rate = value_at(settings.learning_rate, progress)
        return {"learning_rate": self._learning_rate}

    def act(self, view: View) -> np.ndarray:
        luck = self.rng.random((len(view.obs), 1))
        return masked_sample(self.policy.action_scores(view.obs), view.legal, self._choices, 1.0, luck)

    def observe(self, stretch: Experience) -> None:
        for kept, column in zip(self.stretch, stretch, strict=True):
            kept[:] = column
        self.policy.network.update_normalizer(stretch.flat().obs)
        self.updates_due = 1

    def update(self, *, report: bool) -> UpdateReport | None:
        stretch, rows, network = self.stretch, self.stretch.flat(), self.policy.network
        no_value = np.zeros_like(stretch.reward)
        returns = generalized_advantages(
            stretch.reward, no_value, no_value, stretch.terminated, stretch.first, self._settings.gamma, 1.0
        )
        advantage = (returns - returns.mean(1, keepdims=True)).astype(np.float32).ravel()
        logits = network.forward(rows.obs)[0].masked_fill(~network.tensor(rows.legal), ILLEGAL_LOGIT)
        surprise = torch.nn.functional.cross_entropy(
            logits, network.tensor(rows.action[:, 0]), reduction="none"
        )
        loss = (surprise * network.tensor(advantage)).mean()
        self.optimizer.step(loss, learning_rate=self._learning_rate, max_norm=self._settings.max_grad_norm)
        self.updates_due = 0
        return UpdateReport({"loss": loss.item()}) if report else None


ALGORITHM = Algorithm(
    "The plain policy gradient",
    ReinforceSettings,
    lambda env_spaces: {"hidden": [32], "learning_rate": 0.02},
    f"{__name__}:Reinforce",
    f"{__name__}:Policy",
    needs_discrete_action=True,
)
