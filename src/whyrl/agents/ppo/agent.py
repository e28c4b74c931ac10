"""Proximal policy optimisation (Schulman et al. 2017), with generalised advantage estimation.

This is the paper's Algorithm 1. The training loop calls `act` for `rollout_steps` (T) steps of `num_envs` (N)
environments, then `observe` to compute the advantages, and then `update` for each minibatch of `epochs` (K)
passes over the rollout. The loss is in `losses.py`.

Deviations from the usual implementation:
- Advantages are standardised over the whole rollout, not over each minibatch.
- The old log-probabilities are computed when the rollout is complete, just after the observation normaliser
  has been updated with it. So the ratios start at 1, and saved weights match the statistics saved with them.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.novelty.bonus import make_novelty_bonus
from whyrl.agents.ppo.buffer import MinibatchSampler, RolloutBuffer
from whyrl.agents.ppo.cost_limit import PPOCostLimit
from whyrl.agents.ppo.hand_derived import PPOGradient
from whyrl.agents.ppo.losses import Coefficients, approximate_kl, ppo_loss
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.pretrainer import Pretrainer
from whyrl.agents.ppo.recurrent_policy import RecurrentPPOPolicy
from whyrl.agents.ppo.rollout_policy import FeedForwardRolloutPolicy, RecurrentRolloutPolicy
from whyrl.agents.ppo.settings import BasePPOSettings, PPOSettings
from whyrl.agents.ppo.unroll import FeedForwardUnroller, RecurrentUnroller
from whyrl.core.records import Demonstration, Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScaler, generalized_advantages
from whyrl.nets.distributions import Likelihood, evaluate_actions
from whyrl.nets.loss_minimizer import LossMinimizer, StepResult
from whyrl.nets.optimizer import Adam
from whyrl.system.memory import require_memory


def make_policy(env_spaces: Spaces, settings: BasePPOSettings) -> PPOPolicy | RecurrentPPOPolicy:
    """Return a recurrent policy if the settings ask for an RNN, and a feed-forward one otherwise."""
    if isinstance(settings, PPOSettings) and settings.rnn_hidden_size:
        return RecurrentPPOPolicy(env_spaces, settings)
    return PPOPolicy(env_spaces, settings)


@stateful(
    "policy",
    "unroller",
    "optimizer",
    "rng",
    "novelty",
    "buffer",
    "updates_due",
    "kl_factor",
    "cost_limit",
    "explained_variance",
    "imitation",
    actor="rollout_policy",
    order="sampler.order",
    returns="return_scaler",
)
class PPO:
    """The PPO learner: it takes in a rollout, and then makes `epochs` passes over it in minibatches."""

    def __init__(self, env_spaces: Spaces, settings: BasePPOSettings) -> None:
        size = settings.rollout_size
        require_memory(
            2 * size * env_spaces.transition_bytes,
            what=f"A rollout of {size:,} steps",
            fix="Lower num_envs or rollout_steps.",
        )
        self._settings, self._actions = settings, env_spaces.actions
        self.policy = policy = make_policy(env_spaces, settings)
        self.rollout_policy: FeedForwardRolloutPolicy | RecurrentRolloutPolicy
        self.unroller: FeedForwardUnroller | RecurrentUnroller
        if isinstance(policy, PPOPolicy):
            self.rollout_policy, self.unroller = FeedForwardRolloutPolicy(policy), FeedForwardUnroller(policy)
            hand_derived = PPOGradient(self._actions)
        else:
            assert isinstance(settings, PPOSettings)
            self.rollout_policy = RecurrentRolloutPolicy(policy, settings.num_envs)
            self.unroller = RecurrentUnroller(policy, self.rollout_policy, settings)
            hand_derived = None
        self.optimizer = Adam(policy.network, epsilon=1e-5)
        self._minimizer = LossMinimizer(policy.network, self.optimizer, self._loss, hand_derived)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.return_scaler = ReturnScaler(settings.num_envs)
        self.novelty = make_novelty_bonus(env_spaces, settings, capacity=size)
        empty = env_spaces.empty_experience(size)
        self.buffer = RolloutBuffer(empty.obs, empty.legal, empty.action, *np.zeros((3, size), np.float32))
        self.sampler = MinibatchSampler(settings, self.unroller.sequence_length)
        self.imitation = None
        if isinstance(settings, PPOSettings) and settings.demonstrations and isinstance(policy, PPOPolicy):
            self._pretrainer = Pretrainer(env_spaces, settings, policy, self.optimizer)
            self.imitation = self._pretrainer.imitation
        self.updates_due = 0
        self.kl_factor = 1.0  # multiplies `kl_penalty`, and is adapted if there is a `kl_target`
        self.explained_variance = 0.0
        self.cost_limit = settings.cost_limit and PPOCostLimit(
            env_spaces, settings, policy.network.normalizer
        )

    @property
    def rows_in_use(self) -> int:
        """The number of buffer rows that a checkpoint needs: none once the rollout has been learned from."""
        return self._settings.rollout_size if self.updates_due else 0

    @property
    def updates_per_rollout(self) -> int:
        """The number of gradient steps on each rollout."""
        return self._settings.epochs * self.sampler.num_minibatches

    def apply_schedules(self, settings: BasePPOSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._gamma = settings.gamma
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._entropy_weight = value_at(settings.entropy_weight, progress)
        self._kl_penalty = value_at(settings.kl_penalty, progress)
        self._clip_range = None if settings.clip_range is None else value_at(settings.clip_range, progress)
        scheduled = {"learning_rate": self._learning_rate, "entropy_weight": self._entropy_weight}
        if self._clip_range is not None:
            scheduled["clip_range"] = self._clip_range
        if self.imitation:
            scheduled |= self.imitation.apply_schedules(progress)
        if self.novelty:
            scheduled |= self.novelty.apply_schedules(settings, progress)
        return scheduled

    def act(self, view: View) -> np.ndarray:
        """Return an action sampled from the policy for each environment."""
        output, distribution = self.rollout_policy.output(view), self.policy.distribution
        action = distribution.sample(output, view.legal, self.rng)
        if self.cost_limit:
            measured = self.cost_limit.lagrangian.episodes.choose(view)
            action[measured] = distribution.mode(output, view.legal)[measured]
        return action

    def observe(self, rollout: Experience) -> None:
        """Compute the advantages and value targets of a rollout [time, num_envs], and fill the buffer."""
        settings, policy, buffer, rows = self._settings, self.policy, self.buffer, rollout.flat()
        policy.network.update_normalizer(rows.obs)
        if self.novelty:
            self.novelty.add(rollout)
        if settings.normalize_rewards:
            scale = self.return_scaler.update(rollout.reward, rollout.first, self._gamma)
            policy.return_scale = self.novelty.return_scale(scale) if self.novelty else scale
        reward = rollout.reward / policy.return_scale
        if self.novelty:
            reward += self.novelty.bonus().reshape(reward.shape)

        value, next_value = self.unroller.values(rollout)
        advantage = generalized_advantages(
            reward,
            value,
            next_value,
            rollout.terminated,
            rollout.first,
            self._gamma,
            settings.gae_lambda,
        )
        value_target = value + advantage
        target_variance = value_target.var()
        self.explained_variance = float(1 - advantage.var() / target_variance) if target_variance > 0 else 0.0
        if self.cost_limit:
            advantage, is_deterministic = self.cost_limit.advantages(rollout, advantage)
        if settings.normalize_advantages and advantage.size > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        if self.cost_limit:
            advantage[is_deterministic] = 0  # A policy gradient needs sampled actions.

        buffer.obs[:], buffer.legal[:], buffer.action[:] = rows.obs, rows.legal, rows.action
        buffer.old_log_probability[:] = self._log_probabilities()
        buffer.advantage[:], buffer.value_target[:] = advantage.ravel(), value_target.ravel()
        self.updates_due = self.updates_per_rollout

    def observe_demonstration(self, demonstration: Demonstration) -> None:
        """Keep a demonstration, and make the updates due that learn from it alone."""
        assert self.imitation is not None
        steps = demonstration.experience
        self.policy.network.update_normalizer(steps.flat().obs)
        if self._settings.normalize_rewards:
            self.policy.return_scale = self.return_scaler.update(
                steps.reward, steps.first, self._settings.gamma
            )
        self.imitation.add(demonstration)
        self.updates_due = self.imitation.pretraining_updates

    @np.errstate(all="ignore")  # The optimiser raises an error if the gradient is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step on the next minibatch, and return its metrics if `report` is set."""
        settings = self._settings
        if self.imitation and self.imitation.updates < self.imitation.pretraining_updates:
            self._pretrainer.update(self.rng, self._learning_rate)
            self.updates_due -= 1
            return None
        if self.imitation:
            self.imitation.update(self.rng, self._learning_rate)
        minibatch_index = (self.updates_per_rollout - self.updates_due) % self.sampler.num_minibatches
        rows = self.sampler.minibatch_rows(minibatch_index, self.rng)
        batch = self.buffer.take(rows.ravel())
        coefficients = Coefficients(
            clip_range=self._clip_range,
            value_weight=settings.value_weight,
            entropy_weight=self._entropy_weight,
            kl_weight=self._kl_penalty * self.kl_factor,
        )
        # One step of Adam on `self._loss(network(batch.obs), batch, coefficients)`.
        result = self._minimizer.step(
            batch.obs,
            batch,
            coefficients,
            forward=partial(self.unroller.forward, rows=rows),
            learning_rate=self._learning_rate,
            max_norm=settings.max_grad_norm,
            report=report,
        )
        if self.cost_limit:
            self.cost_limit.update(batch.obs, rows.ravel(), self._learning_rate)
        self.updates_due -= 1
        if not self.updates_due and settings.kl_target is not None:
            self._adapt_kl_factor(settings.kl_target)
        return self._report(result, batch, coefficients) if report else None

    def _loss(
        self, outputs: list[Tensor], batch: RolloutBuffer, coefficients: Coefficients
    ) -> dict[str, Tensor]:
        """Return the terms of the loss on a minibatch, given the network's outputs for it."""
        actor_output, value, log_std = outputs
        tensor = self.policy.network.tensor
        log_probability, entropy = evaluate_actions(
            self._actions, actor_output, tensor(batch.legal), log_std, tensor(batch.action)
        )
        return ppo_loss(
            log_probability=log_probability,
            old_log_probability=tensor(batch.old_log_probability),
            advantage=tensor(batch.advantage),
            entropy=entropy,
            value=value[:, 0],
            value_target=tensor(batch.value_target),
            coefficients=coefficients,
        )

    def _log_probabilities(self) -> np.ndarray:
        """Return the current policy's log-probability of every action in the buffer."""
        actor_output = self.unroller.actor_outputs(self.buffer.obs)
        return self.policy.distribution.log_probability(actor_output, self.buffer.legal, self.buffer.action)

    def _adapt_kl_factor(self, kl_target: float) -> None:
        """Double or halve the KL penalty if the last rollout's updates missed the target (section 4)."""
        log_ratio = self._log_probabilities() - self.buffer.old_log_probability
        kl = approximate_kl(torch.from_numpy(log_ratio)).item()
        if kl > 1.5 * kl_target:
            self.kl_factor = min(self.kl_factor * 2, 1e4)
        elif kl < kl_target / 1.5:
            self.kl_factor = max(self.kl_factor / 2, 1e-4)

    def _report(self, result: StepResult, batch: RolloutBuffer, coefficients: Coefficients) -> UpdateReport:
        """Return the metrics of one minibatch, as the network saw it before the step."""
        actor_output, value, log_std = result.outputs
        likelihood = Likelihood(self._actions, actor_output, batch.legal, log_std, batch.action)
        log_ratio = likelihood.log_probability - batch.old_log_probability
        ratio = np.exp(log_ratio)
        scalars = {
            "loss": sum(result.terms.values()),
            "entropy": float(likelihood.entropy.mean()),
            "kl": approximate_kl(torch.from_numpy(log_ratio)).item(),
            "gradient_norm": result.gradient_norm,
            "explained_variance": self.explained_variance,
        }
        if coefficients.clip_range is not None:
            scalars["clip_fraction"] = float((np.abs(ratio - 1) > coefficients.clip_range).mean())
        if coefficients.kl_weight:
            scalars["kl_penalty"] = coefficients.kl_weight
        if self.novelty:
            scalars["novelty"] = self.novelty.mean
        if self.cost_limit:
            scalars |= self.cost_limit.lagrangian.metrics
        histograms = {
            "ratio": ratio,
            "value": value,
            "advantage": batch.advantage,
            "value_target": batch.value_target,
            "action": batch.action,
            **dict(self.policy.network.histograms()),
        }
        return UpdateReport(scalars, {"kl_loss": 0.0, "entropy_loss": 0.0} | result.terms, histograms)
