"""Attention DQN: DQN with a sequence network and, in Rock-Paper-Scissors, a model of the opponent.

It learns from sequences of consecutive steps, each started from the hidden state that the agent had when it
acted there, as in R2D2 (Kapturowski et al. 2019). Predicting which opponent it faces follows PopRL (Lanctot
et al. 2023).
"""

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.attention_dqn.losses import prediction_loss
from whyrl.agents.attention_dqn.network import NetworkOutput
from whyrl.agents.attention_dqn.policy import AttentionPolicy
from whyrl.agents.attention_dqn.recurrent_state import RecurrentState, StepContext
from whyrl.agents.attention_dqn.sampler import SequenceBatch, SequenceSampler
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.agents.dqn.base import SAVED_NAMES, SAVED_PATHS, BaseDQN
from whyrl.agents.dqn.losses import TDBatch, td_loss, td_target
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.envs.rps.game import last_throws


@stateful(*SAVED_NAMES, "recurrent_state", "sampler", **SAVED_PATHS)
class AttentionDQN(BaseDQN):
    """The attention DQN learner, which samples sequences of consecutive steps."""

    policy: AttentionPolicy
    _settings: AttentionDQNSettings

    def __init__(self, env_spaces: Spaces, settings: AttentionDQNSettings) -> None:
        context_bytes = sum(column.nbytes for column in StepContext.zeros(settings, 1))
        super().__init__(env_spaces, settings, AttentionPolicy, extra_bytes=context_bytes)
        self.sampler = SequenceSampler(self.replay, settings)
        self.recurrent_state = RecurrentState(settings, settings.num_envs)

    def act(self, view: View) -> np.ndarray:
        """Return an exploring action for each environment, and record the context that it was chosen in."""
        assert view.elapsed is not None
        q_values, context, _ = self.policy.step(view, self.recurrent_state)
        self.sampler.record(context._replace(elapsed=view.elapsed))
        return self.actor.act(q_values, view.legal, self.rng)

    def _store(self, rollout: Experience) -> None:
        self.policy.network.update_normalizer(self.policy.newest_frames(rollout.flat().obs))
        self.sampler.add(rollout)

    def _learn(self, *, report: bool) -> UpdateReport | None:
        settings, policy, tensor = self._settings, self.policy, self.policy.network.tensor
        batch = self.sampler.sample(self.rng, beta=self._priority_beta)
        obs, context = batch.steps(slice(settings.unroll_steps))
        output = policy.unroll(obs, context, tensor(context.rnn_state), training=True)
        q_values = policy.q_values(output)
        target = self._td_target(batch, output, q_values)

        terms = self._prediction_losses(batch, output)
        q = q_values.gather(1, tensor(batch.action))[:, 0]
        loss = terms["td_loss"] = td_loss(q, tensor(target), tensor(batch.weight))
        if "opponent_loss" in terms:
            loss = loss + settings.opponent_weight * terms["opponent_loss"]
        if "identity_loss" in terms:
            loss = loss + settings.identity_weight * terms["identity_loss"]
        norm = self.optimizer.step(loss, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm)

        predicted = q.detach().cpu().numpy()
        td_error = np.where(batch.weight > 0, predicted - target, 0)
        # The steps of a sequence are sampled together, so they share one priority.
        priority = np.abs(td_error).reshape(settings.unroll_steps, -1).mean(0)
        self.replay.update_priorities(batch.slot, np.tile(priority, settings.unroll_steps))
        if not report:
            return None
        return self._report(
            TDBatch(batch.action, target, batch.weight),
            predicted,
            td_error,
            loss=loss.item(),
            terms={name: term.item() for name, term in terms.items()},
            gradient_norm=norm,
        )

    @torch.no_grad()
    def _td_target(self, batch: SequenceBatch, output: NetworkOutput, q_values: Tensor) -> np.ndarray:
        """Return the target [rows], given the online network's output for the steps that are learned from."""
        settings, policy, tensor = self._settings, self.policy, self.policy.network.tensor
        obs, context = batch.steps(slice(settings.unroll_steps, None))
        later_q = policy.q_values(policy.unroll(obs, context, output.rnn_state, training=False))
        online_q = target_q = torch.cat((q_values, later_q)).cpu().numpy()
        if self.target:
            self.target.return_scale = policy.return_scale
            obs, context = batch.steps(slice(None))
            target_output = self.target.unroll(obs, context, tensor(context.rnn_state), training=False)
            target_q = self.target.q_values(target_output).cpu().numpy()

        reward = batch.reward / policy.return_scale
        if (payoff := policy.expected_payoff(output)) is not None:
            # The expected payoff replaces the step's own noisy reward, so the residual that the network adds
            # learns only how a throw affects later ones.
            own_reward = self.replay.table.reward[batch.slot] / policy.return_scale
            reward += payoff.gather(1, tensor(batch.action))[:, 0].cpu().numpy() - own_reward
        return td_target(
            reward=reward,
            discount=batch.discount,
            next_q_selector=(online_q if settings.double_q else target_q)[batch.next_row],
            next_q_value=target_q[batch.next_row],
            next_legal=batch.next_legal,
        )

    def _prediction_losses(self, batch: SequenceBatch, output: NetworkOutput) -> dict[str, Tensor]:
        """Return the unweighted losses of the opponent model, if there is one."""
        if output.opponent_logits is None:
            return {}
        settings, tensor = self._settings, self.policy.network.tensor
        weight = tensor(batch.weight)
        opponent_throw = last_throws(batch.obs[1 : settings.unroll_steps + 1])[..., 1].ravel()
        losses = {"opponent_loss": prediction_loss(output.opponent_logits, tensor(opponent_throw), weight)}
        if settings.identity_weight:
            logits = self.policy.identity_logits(output)
            opponent_id = self.replay.table.outcomes[batch.slot, 0]
            losses["identity_loss"] = prediction_loss(logits, tensor(opponent_id), weight)
        return losses
