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
from whyrl.agents.dqn.actor import QActor
from whyrl.agents.dqn.losses import TDBatch, td_loss, td_target
from whyrl.agents.dqn.metrics import q_learning_report
from whyrl.agents.dqn.replay import make_replay_buffer
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScale
from whyrl.envs.rps.game import last_throws
from whyrl.nets.optimizer import Adam


@stateful(
    "policy",
    "target",
    "recurrent_state",
    "replay",
    "sampler",
    "optimizer",
    "rng",
    "returns",
    "updates",
    "updates_due",
    explorer="actor.epsilon_greedy",
)
class AttentionDQN:
    """The attention DQN learner: it stores each rollout, and then learns from sampled sequences."""

    def __init__(self, env_spaces: Spaces, settings: AttentionDQNSettings) -> None:
        self._settings = settings
        self.policy = AttentionPolicy(env_spaces, settings)
        normalizer = self.policy.network.normalizer
        self.target = (
            AttentionPolicy(env_spaces, settings, normalizer) if settings.target_update_every else None
        )
        self.actor = QActor(env_spaces.actions, settings)
        context_bytes = sum(column.nbytes for column in StepContext.zeros(settings, 1))
        self.replay = make_replay_buffer(env_spaces, settings, extra_bytes=context_bytes)
        self.sampler = SequenceSampler(self.replay, settings)
        self.recurrent_state = RecurrentState(settings, settings.num_envs)
        self.optimizer = Adam(self.policy.network, epsilon=1e-6)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = ReturnScale(settings.num_envs)
        self.updates = 0
        self.updates_due = 0

    def apply_schedules(self, settings: AttentionDQNSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._priority_beta = value_at(settings.priority_beta, progress)
        scheduled = {"learning_rate": self._learning_rate} | self.actor.apply_schedules(settings, progress)
        if settings.prioritized:
            scheduled["priority_beta"] = self._priority_beta
        return scheduled

    def act(self, view: View) -> np.ndarray:
        """Return an exploring action for each environment, and record the context that it was chosen in."""
        assert view.elapsed is not None
        q_values, context, _ = self.policy.step(view, self.recurrent_state)
        self.sampler.record(context._replace(elapsed=view.elapsed))
        return self.actor.act(q_values, view.legal, self.rng)

    def observe(self, rollout: Experience) -> None:
        """Add a rollout [time, num_envs] to the replay buffer and to the running statistics."""
        settings, policy = self._settings, self.policy
        if settings.normalize_rewards:
            policy.return_scale = self.returns.update(rollout.reward, rollout.first, settings.gamma)
        policy.network.update_normalizer(policy.newest_frames(rollout.flat().obs))
        self.sampler.add(rollout)
        if self.replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    @np.errstate(all="ignore")  # The optimiser raises an error if the loss is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step on sampled sequences, and return its metrics if `report` is set."""
        settings, policy, tensor = self._settings, self.policy, self.policy.network.tensor
        if self.target and self.updates % settings.target_update_every == 0:
            self.target.network.copy_weights(policy.network)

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
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None
        return q_learning_report(
            policy.network,
            TDBatch(batch.action, target, batch.weight),
            q=predicted,
            td_error=td_error,
            loss=loss.item(),
            terms={name: term.item() for name, term in terms.items()},
            gradient_norm=norm,
            replay_size=self.replay.rows_in_use,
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
