"""Implicit Q-learning (Kostrikov, Nair and Levine 2022), for any actions.

Two critics learn the value of the logged actions, and a value function learns an upper expectile of them. So
no action outside the log enters a target. The actor copies the logged actions, weighted by their advantage
and moved a little up the critics' gradient. docs/offline.md lists the differences from the paper.
"""

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.offline.base import WeightedCloning
from whyrl.agents.offline.losses import advantage_weights, gradient_shift
from whyrl.agents.offline.settings import IQLSettings
from whyrl.agents.offline.start import set_output_bias
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.sac.batch import CriticsAt
from whyrl.agents.sac.hand_derived import CriticGradient
from whyrl.agents.sac.losses import critic_loss
from whyrl.agents.wrapper import AgentWrapper
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.core.records import Experience, UpdateReport
from whyrl.core.state import stateful
from whyrl.nets.loss_minimizer import LossMinimizer
from whyrl.nets.network import Head, Network
from whyrl.nets.optimizer import Adam

_CRITICS = ("q0", "q1")
_LIMIT = 1.5  # of a moved action, beyond the bounds so that the mean can reach them


@stateful(
    "critic_optimizer", cloning="_agent", critics="critics.module", target_critics="target_critics.module"
)
class ImplicitQLearning(AgentWrapper[PPOPolicy]):
    """The IQL learner."""

    _agent: WeightedCloning

    def __init__(self, settings: IQLSettings, trajectories: Trajectories, steps: np.ndarray) -> None:
        self._settings, spaces = settings, trajectories.history.spaces
        self._actions = actions = spaces.actions
        cloning = WeightedCloning(settings, trajectories, steps)
        super().__init__(cloning, cloning.policy)
        self.critics, self.target_critics = (
            Network(
                spaces.observations,
                settings,
                dict.fromkeys(_CRITICS, Head(1, gain=0.1)),
                normalizer=self.policy.network.normalizer,
                action_size=actions.mask_size + actions.num_continuous,
                layer_norm=True,
            )
            for _ in range(2)
        )
        for head in _CRITICS:
            set_output_bias(self.critics, head, cloning.typical_value)
        self.target_critics.copy_weights(self.critics)
        self.critic_optimizer = Adam(self.critics, epsilon=1e-8)
        self._critic_minimizer = LossMinimizer(
            self.critics, self.critic_optimizer, self._critic_loss, CriticGradient(len(_CRITICS))
        )

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take a gradient step of the value function and the actor, and then one of the critics."""
        settings, cloning = self._settings, self._agent
        batch = cloning.next_batch()
        action = self._one_hot(batch.action)
        q = self.target_critics.infer_all(batch.obs, action).min(1)
        weight = advantage_weights(q - self.policy.value(batch.obs), settings.beta, settings.max_weight)
        policy_result = cloning.step(
            batch._replace(action=self._improved(batch)), weight, q, settings.expectile, report=report
        )
        critic_result = self._critic_minimizer.step(
            batch.obs,
            cloning.td_target(batch),
            action=action,
            learning_rate=cloning.learning_rate,
            max_norm=settings.max_grad_norm,
            report=report,
        )
        self.target_critics.average_weights(self.critics, settings.tau)
        if not report:
            return None
        terms = policy_result.terms | critic_result.terms
        scalars = {
            "loss": sum(terms.values()),
            "q": float(q.mean()) * self.policy.return_scale,
            "effective_batch_share": float(1 / np.square(weight).mean()),
            "gradient_norm": critic_result.gradient_norm,
        }
        return UpdateReport(scalars, terms, {"q": q, "weight": weight})

    def _improved(self, batch: Experience) -> np.ndarray:
        """Return the logged actions, with each continuous entry moved up the critics' gradient."""
        actions, size = self._actions, self._actions.num_continuous
        if not (size and self._settings.q_gradient_step):
            return batch.action
        means = self.policy.action_scores(batch.obs)[:, actions.mask_size :].clip(-1, 1)
        own = self._one_hot(np.hstack((batch.action[:, :-size], means)))
        q, backward = CriticsAt(self.target_critics, batch.obs).with_backward(own)
        std = self.policy.network.free_parameters[0].detach().exp().cpu().numpy()
        shift = gradient_shift(backward(np.ones_like(q))[:, -size:], std, self._settings.q_gradient_step)
        return np.hstack((batch.action[:, :-size], (batch.action[:, -size:] + shift).clip(-_LIMIT, _LIMIT)))

    def _one_hot(self, action: np.ndarray) -> np.ndarray:
        """Return the critics' input: the discrete entries one-hot, and then the continuous ones."""
        sizes = self._actions.discrete_sizes
        parts = [action[:, [index]] == np.arange(size) for index, size in enumerate(sizes)]
        return np.concatenate((*parts, action[:, len(sizes) :]), 1, dtype=np.float32)

    def _critic_loss(self, outputs: list[Tensor], target: np.ndarray) -> dict[str, Tensor]:
        return {"critic_loss": critic_loss(torch.cat(outputs, 1), self.critics.tensor(target))}
