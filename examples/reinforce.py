"""REINFORCE (Williams 1992), as an example of an algorithm in a file of your own.

Train it with: whyrl train examples/reinforce.py:ALGORITHM cartpole --steps 50000
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from whyrl.algorithm_api import (
    ILLEGAL_LOGIT,
    Adam,
    Algorithm,
    Experience,
    Head,
    Network,
    Progress,
    Settings,
    Spaces,
    UpdateReport,
    View,
    derive_seed,
    generalized_advantages,
    masked_argmax,
    masked_sample,
    masked_softmax,
    stateful,
    value_at,
)


class ReinforceSettings(Settings):
    """The common settings, and one of its own. Change it with --set baseline=false."""

    baseline: bool = Field(default=True, description="Subtract the environments' mean return at each step.")


@stateful("network")  # What a policy file holds.
class ReinforcePolicy:
    """A network from observations to logits. It acts greedily when it is evaluated."""

    def __init__(self, env_spaces: Spaces, settings: ReinforceSettings) -> None:
        logits_head = Head(env_spaces.actions.mask_size, 0.01)  # Small weights make it start near uniform.
        self.network = Network(env_spaces.observations, settings, {"logits": logits_head})
        self._action_sizes = env_spaces.actions.discrete_sizes

    def act(self, view: View) -> np.ndarray:
        """Return the most likely legal action in each environment, as [num_envs, 1]."""
        return masked_argmax(self.action_scores(view.obs), view.legal, self._action_sizes)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the logits [batch, actions]. `whyrl explain` uses them too."""
        return self.network.infer("logits", obs)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the action probabilities for a batch of one, for `agent.inspect` and `whyrl explain`."""
        return {"probabilities": masked_softmax(self.action_scores(view.obs), view.legal, 1.0)[0]}


@stateful("policy", "optimizer", "rng", "rollout", "updates_due")  # What a checkpoint holds.
class Reinforce:
    """Takes one gradient step on each rollout."""

    def __init__(self, env_spaces: Spaces, settings: ReinforceSettings) -> None:
        self._settings = settings
        self._action_sizes = env_spaces.actions.discrete_sizes
        self.policy = ReinforcePolicy(env_spaces, settings)
        self.optimizer = Adam(self.policy.network, epsilon=1e-5)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.rollout = env_spaces.empty_experience(settings.rollout_steps, settings.num_envs)
        self.updates_due = 0

    def apply_schedules(self, settings: ReinforceSettings, progress: Progress) -> dict[str, float]:
        """Set the learning rate for this point in the run, and return it to be logged."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        return {"learning_rate": self._learning_rate}

    def act(self, view: View) -> np.ndarray:
        """Sample a legal action in each environment, as [num_envs, 1]."""
        logits = self.policy.action_scores(view.obs)
        uniform_noise = self.rng.random((len(view.obs), 1))
        return masked_sample(logits, view.legal, self._action_sizes, 1.0, uniform_noise)

    def observe(self, rollout: Experience) -> None:
        """Copy a rollout [rollout_steps, num_envs, ...], whose arrays are reused, and ask for an update."""
        for stored, column in zip(self.rollout, rollout, strict=True):
            stored[:] = column
        self.policy.network.update_normalizer(rollout.flat().obs)
        self.updates_due = 1

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take a step along the policy gradient, and return the loss if it is to be logged."""
        rollout, batch, network = self.rollout, self.rollout.flat(), self.policy.network
        # With values of 0 and a lambda of 1, generalized advantages are discounted returns.
        values = np.zeros_like(rollout.reward)
        returns = generalized_advantages(
            rollout.reward, values, values, rollout.terminated, rollout.first, self._settings.gamma, 1.0
        )  # [rollout_steps, num_envs]
        if self._settings.baseline:
            returns = returns - returns.mean(axis=1, keepdims=True)
        advantages = network.tensor(returns.astype(np.float32).ravel())

        (logits,) = network.forward(batch.obs)
        logits = logits.masked_fill(~network.tensor(batch.legal), ILLEGAL_LOGIT)
        actions = network.tensor(batch.action[:, 0])
        log_probs = -torch.nn.functional.cross_entropy(logits, actions, reduction="none")
        loss = -(log_probs * advantages).mean()

        self.optimizer.step(loss, learning_rate=self._learning_rate, max_norm=self._settings.max_grad_norm)
        self.updates_due = 0
        return UpdateReport({"loss": loss.item()}) if report else None


ALGORITHM = Algorithm(
    summary="The Monte Carlo policy gradient",
    settings=ReinforceSettings,
    defaults_for=lambda env_spaces: {"hidden": [32], "learning_rate": 0.02},
    agent_class=Reinforce,
    policy_class=ReinforcePolicy,
    needs_discrete_action=True,
    on_policy=True,
)
