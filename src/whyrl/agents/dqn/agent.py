"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n-step returns and prioritised replay.

With `quantiles`, it is QR-DQN (Dabney et al. 2018).

Deviations from the papers:
- The optimiser is Adam, not RMSProp.
- The dueling value and advantages share every hidden layer, unless `separate_streams` is set.
- Importance-sampling weights are divided by the largest in the batch.
- N-step returns have no off-policy correction.
- Rewards are divided by the running scale of the returns, so the same settings fit any reward scale.
"""

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.dqn.base import SAVED_NAMES, SAVED_PATHS, BaseDQN
from whyrl.agents.dqn.hand_derived import DQNGradient
from whyrl.agents.dqn.losses import TDBatch, imitation_loss, quantile_loss, td_loss, td_target
from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.settings import BaseDQNSettings, DQNSettings
from whyrl.agents.imitation import Imitation, ImitationBatch
from whyrl.core.protocols import GoalReward
from whyrl.core.records import Demonstration, Experience, UpdateReport, View
from whyrl.core.schedules import Progress
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch
from whyrl.data.replay.hindsight import Hindsight
from whyrl.nets.loss_minimizer import LossMinimizer


@stateful(*SAVED_NAMES, "hindsight", "imitation", **SAVED_PATHS)
class DQN(BaseDQN):
    """The DQN learner, which samples single transitions."""

    policy: QPolicy

    def __init__(
        self, env_spaces: Spaces, settings: DQNSettings, goal_reward: GoalReward | None = None
    ) -> None:
        super().__init__(
            env_spaces, settings, QPolicy, polyak_tau=settings.polyak_tau, weight_decay=settings.weight_decay
        )
        self._has_quantiles, hand_derived = settings.quantiles > 1, None
        if not self._has_quantiles:
            hand_derived = DQNGradient(self.policy, settings, env_spaces.actions.mask_size)
        self._minimizer = LossMinimizer(self._trained_network, self.optimizer, self._loss, hand_derived)
        self.hindsight = None
        if goal_reward and (bounds := self.policy.value_bounds):
            self.hindsight = Hindsight(self.replay, env_spaces, settings, goal_reward, bounds)
        self.imitation = None
        if settings.demonstrations:
            minimizer = LossMinimizer(self._trained_network, self.optimizer, self._imitation_loss, None)
            self.imitation = Imitation(env_spaces, settings, minimizer, self.hindsight)

    def apply_schedules(self, settings: BaseDQNSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        imitation = self.imitation.apply_schedules(progress) if self.imitation else {}
        return super().apply_schedules(settings, progress) | imitation

    def observe_demonstration(self, demonstration: Demonstration) -> None:
        """Keep a demonstration, and make the updates due that learn from it alone."""
        assert self.imitation is not None
        steps = demonstration.experience
        if self._settings.normalize_rewards:
            self.policy.return_scale = self.return_scaler.update(
                steps.reward, steps.first, self._settings.gamma
            )
        self._update_statistics(steps)
        self.imitation.add(demonstration)
        self.updates_due = self.imitation.pretraining_updates

    def act(self, view: View) -> np.ndarray:
        """Return an exploring action for each environment."""
        return self.actor.act(self.policy.q_values(view.obs), view.legal, self.rng)

    def _store(self, rollout: Experience) -> None:
        self._update_statistics(rollout)
        slots = self.replay.add(rollout)
        if self.hindsight:
            self.hindsight.add(rollout, slots)

    def _update_statistics(self, rollout: Experience) -> None:
        self.policy.network.update_normalizer(rollout.flat().obs)
        if self.hindsight:
            self.policy.network.update_normalizer(self.hindsight.with_achieved_goals(rollout.flat().obs))
            if self._settings.normalize_rewards:
                self.policy.return_scale = max(self.policy.return_scale, self.hindsight.largest_reward)

    def _sample(self, size: int) -> ReplayBatch:
        settings, beta = self._settings, self._priority_beta
        if self.hindsight:
            n_step, batch = 1, self.hindsight.sample(size, self.rng, beta=beta)
        else:
            n_step = settings.n_step
            batch = self.replay.sample(size, self.rng, n_step=n_step, gamma=settings.gamma, beta=beta)
        if not self.novelty:
            return batch
        slots, is_step = self.replay.sequences(batch.slot, n_step)  # [n_step, batch]
        bonus = settings.gamma ** np.arange(n_step) @ (self.novelty.bonus(slots) * is_step)
        return batch._replace(reward=batch.reward + self.policy.return_scale * bonus)

    def _learn(self, *, report: bool) -> UpdateReport | None:
        settings, policy = self._settings, self.policy
        if self.imitation:
            self.imitation.update(self.rng, self._learning_rate)
            sample = self.imitation.mix(
                self._sample, self.replay.rows_in_use, self.rng, n_step=settings.n_step
            )
        else:
            sample = self._sample(settings.batch_size)
        batch = TDBatch(sample.action, self._td_target(sample), sample.weight)
        result = self._minimizer.step(
            sample.obs,
            batch,
            learning_rate=self._learning_rate,
            max_norm=settings.max_grad_norm,
            report=report,
        )

        q = policy.q_of_actions(result.outputs, batch.action)
        td_error = q - (batch.target.mean(1) if self._has_quantiles else batch.target)
        self.replay.update_priorities(sample.slot, td_error[: len(sample.slot)])
        if not report:
            return None
        loss = sum(result.terms.values())
        return self._report(
            batch, q, td_error, loss=loss, terms=result.terms, gradient_norm=result.gradient_norm
        )

    def _td_target(self, sample: ReplayBatch) -> np.ndarray:
        policy, evaluator = self.policy, self.target or self.policy
        if self._has_quantiles:
            next_value = evaluator.quantiles(sample.next_obs)
            next_q = next_value.mean(2)
        else:
            next_value = next_q = evaluator.q_values(sample.next_obs)
        if self.target and self._settings.double_q:
            next_q = policy.q_values(sample.next_obs)
        target = td_target(
            reward=sample.reward / policy.return_scale,
            discount=sample.discount,
            next_q_selector=next_q,
            next_q_value=next_value,
            next_legal=sample.next_legal,
        )
        if policy.value_bounds and not self.novelty:  # The bounds know nothing of a bonus.
            return policy.value_bounds.clip(target, policy.return_scale).astype(np.float32)
        return target

    def _loss(self, outputs: list[Tensor], batch: TDBatch) -> dict[str, Tensor]:
        """Return the terms of the loss on a batch, given the network's outputs for it."""
        tensor = self.policy.network.tensor
        if self._has_quantiles:
            quantiles = self.policy.quantiles_from_output(torch.cat(outputs, 1))
            taken = quantiles.take_along_dim(tensor(batch.action)[:, :, None], 1)[:, 0]
            return {"td_loss": quantile_loss(taken, tensor(batch.target), tensor(batch.weight))}
        q = self.policy.q_from_outputs(outputs).gather(1, tensor(batch.action))[:, 0]
        return {"td_loss": td_loss(q, tensor(batch.target), tensor(batch.weight))}

    def _imitation_loss(self, outputs: list[Tensor], batch: ImitationBatch) -> dict[str, Tensor]:
        tensor, q = self.policy.network.tensor, self.policy.q_from_outputs(outputs)
        return {"imitation_loss": batch.weight * imitation_loss(q, tensor(batch.label), tensor(batch.legal))}
