"""Soft actor-critic (Haarnoja et al. 2018), with narrow networks that learn quickly on a CPU.

Each update fits the critics to an n-step target from their Polyak-averaged copies. Every `policy_delay`-th
update then moves the actor up the lowest critic's value and its own entropy. docs/sac.md lists the
differences from the paper.
"""

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.imitation import Imitation, ImitationBatch
from whyrl.agents.sac.batch import ActorBatch, CriticsAt, QFunction
from whyrl.agents.sac.cost_limit import MULTIPLIER_EVERY, SACCostLimit
from whyrl.agents.sac.entropy_weight import EntropyWeight
from whyrl.agents.sac.hand_derived import ActorGradient, CriticGradient
from whyrl.agents.sac.losses import actor_loss, critic_loss, imitation_loss, sample_action, td_target
from whyrl.agents.sac.policy import SACPolicy, make_actor, make_critics
from whyrl.agents.sac.settings import ACTION_STRETCH, SACSettings
from whyrl.agents.sac.squashed_gaussian import SquashedSample, mean_and_std
from whyrl.core.protocols import GoalReward
from whyrl.core.records import Demonstration, Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch, ReplayBuffer
from whyrl.data.replay.hindsight import Hindsight
from whyrl.data.replay.returns import ReturnScaler
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.nets.loss_minimizer import LossMinimizer, StepResult
from whyrl.nets.optimizer import Adam
from whyrl.players.colored_noise import PinkNoise

_AVERAGED_PARTS = 20  # The policy averages over at most one in this many of the updates so far.


@stateful(
    "policy",
    "replay",
    "actor_optimizer",
    "critic_optimizer",
    "tuned_entropy_weight",
    "noise",
    "cost_limit",
    "rng",
    "bounds",
    "hindsight",
    "imitation",
    "updates",
    "updates_due",
    actor="actor.module",
    target_critics="target_critics.module",
    returns="return_scaler",
)
class SAC:
    """The SAC learner: it adds each rollout to the replay buffer, and then learns from sampled batches."""

    def __init__(
        self, env_spaces: Spaces, settings: SACSettings, goal_reward: GoalReward | None = None
    ) -> None:
        self._settings, self._action_size = settings, env_spaces.actions.num_continuous
        self.policy = SACPolicy(env_spaces, settings)
        critics, normalizer = self.policy.critics, self.policy.network.normalizer
        self.actor = make_actor(env_spaces, settings, normalizer)
        self.target_critics = make_critics(env_spaces, settings, normalizer)
        self.replay = ReplayBuffer(
            env_spaces, capacity=settings.buffer_size, num_envs=settings.num_envs, alpha=None
        )
        self.actor_optimizer = Adam(self.actor, epsilon=1e-8, weight_decay=settings.weight_decay)
        self.critic_optimizer = Adam(critics, epsilon=1e-8, weight_decay=settings.weight_decay)
        actor_gradient = ActorGradient(settings.num_critics) if critics.is_compiled else None
        self._actor_minimizer = LossMinimizer(
            self.actor, self.actor_optimizer, self._actor_loss, actor_gradient
        )
        self._critic_minimizer = LossMinimizer(
            critics, self.critic_optimizer, self._critic_loss, CriticGradient(settings.num_critics)
        )
        self.tuned_entropy_weight = EntropyWeight(settings.initial_entropy_weight, settings.gamma)
        self.cost_limit = settings.cost_limit and SACCostLimit(env_spaces, settings, normalizer)
        self.noise = PinkNoise(settings.num_envs, self._action_size, settings.noise_timescale)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.return_scaler = ReturnScaler(settings.num_envs)
        self.bounds = self.policy.value_bounds or ValueBounds(settings.gamma)
        self.hindsight = None
        if goal_reward:
            self.hindsight = Hindsight(self.replay, env_spaces, settings, goal_reward, self.bounds)
        self.imitation = None
        if settings.demonstrations:
            minimizer = LossMinimizer(self.actor, self.actor_optimizer, self._imitation_loss, None)
            self.imitation = Imitation(env_spaces, settings, minimizer, self.hindsight)
        self.updates = 0
        self.updates_due = 0

    def apply_schedules(self, settings: SACSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        if not self.updates:  # The policy may have been loaded from another run.
            self.actor.copy_weights(self.policy.network)
            self.target_critics.copy_weights(self.policy.critics)
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._target_entropy = value_at(settings.target_entropy, progress) * self._action_size
        self._updates_per_step = settings.updates_per_step
        weight = settings.entropy_weight
        self._fixed_entropy_weight = None if weight is None else value_at(weight, progress)
        imitation = self.imitation.apply_schedules(progress) if self.imitation else {}
        return {"learning_rate": self._learning_rate} | imitation

    def act(self, view: View) -> np.ndarray:
        """Return an action sampled from the actor for each environment."""
        assert view.elapsed is not None
        mean, std = mean_and_std(self.actor.infer("actor", view.obs))
        action = ACTION_STRETCH * np.tanh(mean + std * self.noise.sample(self.rng, view.elapsed))
        if self.cost_limit:
            measured = self.cost_limit.lagrangian.episodes.choose(view)
            action[measured] = self.policy.act(view)[measured]
        return action

    def observe(self, rollout: Experience) -> None:
        """Add a rollout [time, num_envs] to the replay buffer and to the running statistics."""
        settings = self._settings
        self._update_statistics(rollout)
        slots = self.replay.add(rollout)
        if self.hindsight:
            self.hindsight.add(rollout, slots)
        if self.cost_limit:
            self.cost_limit.observe(rollout)
        if self.replay.added >= settings.learning_starts:
            # Counting from the start of the run carries over the fractions of an update.
            steps_before = self.replay.added - rollout.first.size
            ratio = self._updates_per_step
            self.updates_due = int(self.replay.added * ratio) - int(steps_before * ratio)

    def observe_demonstration(self, demonstration: Demonstration) -> None:
        """Keep a demonstration, and make the updates due that learn from it alone."""
        assert self.imitation is not None
        self._update_statistics(demonstration.experience)
        self.imitation.add(demonstration)
        self.updates_due = self.imitation.pretraining_updates

    @np.errstate(all="ignore")  # The optimiser raises an error if the gradient is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        """Take a gradient step of the critics, and of the actor if one is due."""
        settings = self._settings
        if self.imitation:
            batch = self.imitation.mix(
                self._sample, self.replay.rows_in_use, self.rng, n_step=settings.n_step
            )
        else:
            batch = self._sample(settings.batch_size)
        noise = self.rng.standard_normal((2, settings.batch_size, self._action_size), np.float32)
        next_sample = SquashedSample(self.actor.infer_all(batch.next_obs), noise[0])
        target = self._target(batch, next_sample)
        result = self._critic_minimizer.step(
            batch.obs,
            target,
            action=batch.action / ACTION_STRETCH,
            learning_rate=self._learning_rate,
            max_norm=settings.max_grad_norm,
            report=report,
        )
        self.target_critics.average_weights(self.policy.critics, settings.tau)
        if self.cost_limit and self.replay.added:  # The scale of the cost is unknown during pretraining.
            self.cost_limit.update_critic(batch, next_sample.action, self._learning_rate)
            if self.updates % MULTIPLIER_EVERY == 0:
                self.cost_limit.update_multiplier(self.actor, self.policy.critics, batch.obs, noise)
        self.updates += 1
        self.updates_due -= 1
        entropy = -float(next_sample.log_probability.mean())
        if self.updates % settings.policy_delay == 0:
            self._actor_minimizer.step(
                batch.obs,
                ActorBatch(self._q_function(batch.obs), noise[1], self._alpha),
                learning_rate=self._learning_rate,
                max_norm=settings.max_grad_norm,
                report=False,
            )
            if self.imitation:
                self.imitation.update(self.rng, self._learning_rate)
            self._average_policy()
            if self._fixed_entropy_weight is None:
                self.tuned_entropy_weight.update(entropy, self._target_entropy)
        return self._report(result, target, entropy) if report else None

    @property
    def _alpha(self) -> float:
        """The weight of the entropy bonus."""
        fixed = self._fixed_entropy_weight
        return self.tuned_entropy_weight.value if fixed is None else fixed

    def _average_policy(self) -> None:
        """Move the evaluated policy towards the actor, at first quickly since the actor changes fast."""
        settings = self._settings
        early_tau = min(1.0, _AVERAGED_PARTS * settings.policy_delay / self.updates)
        self.policy.network.average_weights(self.actor, max(settings.policy_tau, early_tau))

    def _update_statistics(self, rollout: Experience) -> None:
        """Add steps to the scale of the returns, the bounds on values and the observation normaliser."""
        settings = self._settings
        if settings.normalize_rewards:
            scale = self.return_scaler.update(rollout.reward, rollout.first, settings.gamma)
            scale = max(scale, self.hindsight.largest_reward) if self.hindsight else scale
            self.policy.return_scale = scale
        self.bounds.update(rollout.reward, rollout.terminated)
        self.actor.update_normalizer(rollout.flat().obs)
        if self.hindsight:
            self.actor.update_normalizer(self.hindsight.with_achieved_goals(rollout.flat().obs))

    def _sample(self, size: int) -> ReplayBatch:
        settings = self._settings
        if self.hindsight:
            return self.hindsight.sample(size, self.rng, beta=0.0)
        return self.replay.sample(size, self.rng, n_step=settings.n_step, gamma=settings.gamma, beta=0.0)

    def _q_function(self, obs: np.ndarray) -> QFunction:
        """Return what the actor maximises in the states `obs`."""
        q_function = CriticsAt(self.policy.critics, obs)
        return self.cost_limit.objective(q_function, obs) if self.cost_limit else q_function

    def _target(self, batch: ReplayBatch, next_sample: SquashedSample) -> np.ndarray:
        scale, is_soft = self.policy.return_scale, self._settings.entropy_in_target
        target = td_target(
            reward=batch.reward / scale,
            discount=batch.discount,
            next_q=self.target_critics.infer_all(batch.next_obs, next_sample.action),
            next_entropy_bonus=-self._alpha * next_sample.log_probability if is_soft else 0.0,
        )
        if not is_soft:
            target = self.bounds.clip(target, scale)
        return target.astype(np.float32)

    def _critic_loss(self, outputs: list[Tensor], target: np.ndarray) -> dict[str, Tensor]:
        return {"critic_loss": critic_loss(torch.cat(outputs, 1), self.actor.tensor(target))}

    def _actor_loss(self, outputs: list[Tensor], batch: ActorBatch) -> dict[str, Tensor]:
        action, log_probability = sample_action(outputs[0], self.actor.tensor(batch.noise))
        return {"actor_loss": actor_loss(batch.q_function(action), log_probability, batch.entropy_weight)}

    def _imitation_loss(self, outputs: list[Tensor], batch: ImitationBatch) -> dict[str, Tensor]:
        label = self.actor.tensor(batch.label / ACTION_STRETCH)
        return {"imitation_loss": batch.weight * imitation_loss(outputs[0], label)}

    def _report(self, result: StepResult, target: np.ndarray, entropy: float) -> UpdateReport:
        q = np.concatenate(result.outputs, axis=1)
        scalars = {
            "loss": sum(result.terms.values()),
            "q": float(q.mean()) * self.policy.return_scale,
            "entropy": entropy / self._action_size,
            "entropy_weight": self._alpha,
            "gradient_norm": result.gradient_norm,
            "replay_size": self.replay.rows_in_use,
        }
        if self.cost_limit:
            scalars |= self.cost_limit.lagrangian.metrics
        return UpdateReport(
            scalars, result.terms, {"q": q, "td_target": target, **dict(self.actor.histograms())}
        )
