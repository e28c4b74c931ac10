"""What DQN and attention DQN share: the target network, the replay buffer, exploration and the metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl.agents.dqn.actor import QActor
from whyrl.agents.dqn.losses import TDBatch
from whyrl.agents.dqn.settings import BaseDQNSettings
from whyrl.agents.novelty.bonus import make_novelty_bonus
from whyrl.core.records import Experience, UpdateReport
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.data.replay.returns import ReturnScaler
from whyrl.nets.optimizer import Adam

SAVED_NAMES = (
    "policy",
    "learner",
    "target",
    "replay",
    "optimizer",
    "rng",
    "novelty",
    "updates",
    "updates_due",
)
SAVED_PATHS = {"returns": "return_scaler", "explorer": "actor.epsilon_greedy"}


class BaseDQN(ABC):
    """A learner that adds each rollout to a replay buffer, and then learns Q-values from sampled batches.

    Args:
        env_spaces: The layouts of the observations and actions.
        settings: The run's settings.
        policy_class: Builds a Q-network from `(env_spaces, settings)` and, optionally, a shared normaliser.
        extra_bytes: What the subclass stores beside each transition.
        polyak_tau: Below 1, a separate `learner` is trained, and the policy is a moving average of it.
        weight_decay: The decoupled weight decay of the optimiser.
    """

    def __init__(
        self,
        env_spaces: Spaces,
        settings: BaseDQNSettings,
        policy_class: Callable[..., Any],
        *,
        extra_bytes: int = 0,
        polyak_tau: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        self._settings, self._polyak_tau = settings, polyak_tau
        self.policy = policy_class(env_spaces, settings)
        normalizer = self.policy.network.normalizer
        self.target = policy_class(env_spaces, settings, normalizer) if settings.target_update_every else None
        self.learner = policy_class(env_spaces, settings, normalizer) if polyak_tau < 1 else None
        self._trained_network = (self.learner or self.policy).network
        self.actor = QActor(env_spaces.actions, settings)
        self.replay = ReplayBuffer(
            env_spaces,
            capacity=settings.buffer_size,
            num_envs=settings.num_envs,
            alpha=settings.priority_alpha if settings.prioritized else None,
            priority_epsilon=settings.priority_epsilon,
            extra_bytes=extra_bytes,
        )
        self.optimizer = Adam(self._trained_network, epsilon=1e-6, weight_decay=weight_decay)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.return_scaler = ReturnScaler(settings.num_envs)
        self.novelty = make_novelty_bonus(env_spaces, settings, capacity=settings.buffer_size)
        self.updates = self.updates_due = 0

    def apply_schedules(self, settings: BaseDQNSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._priority_beta = value_at(settings.priority_beta, progress)
        scheduled = {"learning_rate": self._learning_rate} | self.actor.apply_schedules(settings, progress)
        if settings.prioritized:
            scheduled["priority_beta"] = self._priority_beta
        if self.novelty:
            scheduled |= self.novelty.apply_schedules(settings, progress)
        return scheduled

    def observe(self, rollout: Experience) -> None:
        """Store a rollout [time, num_envs], update the scale of the returns, and set `updates_due`."""
        settings = self._settings
        if self.novelty:
            self.novelty.add(rollout)
        if settings.normalize_rewards:
            scale = self.return_scaler.update(rollout.reward, rollout.first, settings.gamma)
            self.policy.return_scale = self.novelty.return_scale(scale) if self.novelty else scale
        self._store(rollout)
        if self.replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    @np.errstate(all="ignore")  # The optimiser raises an error if the gradient is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        """Refresh the target network if that is due, and take a gradient step. `report` asks for metrics."""
        if self.target and self.updates % self._settings.target_update_every == 0:
            self.target.network.copy_weights(self.policy.network)
        if self.learner and not self.updates:  # The policy may have been given another run's weights.
            self.learner.network.copy_weights(self.policy.network)
        metrics = self._learn(report=report)
        if self.learner:
            self.policy.network.average_weights(self.learner.network, self._polyak_tau)
        self.updates += 1
        self.updates_due -= 1
        return metrics

    @abstractmethod
    def _store(self, rollout: Experience) -> None:
        """Add a rollout to the replay buffer and to the observation normaliser."""

    @abstractmethod
    def _learn(self, *, report: bool) -> UpdateReport | None:
        """Sample a batch, take a gradient step on it, and update its priorities."""

    def _report(
        self,
        batch: TDBatch,
        q: np.ndarray,
        td_error: np.ndarray,
        *,
        loss: float,
        terms: dict[str, float],
        gradient_norm: float,
    ) -> UpdateReport:
        """Return the metrics of an update. `terms` holds `td_loss` and any auxiliary losses."""
        scalars = {
            "loss": loss,
            "q": float(q.mean()),
            "td_target": float(batch.target.mean()),
            "gradient_norm": gradient_norm,
            "td_error": float(np.abs(td_error).mean()),
            "replay_size": self.replay.rows_in_use,
        }
        if self.novelty:
            scalars["novelty"] = self.novelty.mean
        auxiliary = {name: term for name, term in terms.items() if name != "td_loss"}
        details = {
            "largest_td_error": float(np.abs(td_error).max()),
            "importance_weight": float(batch.weight.mean()),
        }
        histograms = {
            "q": q,
            "td_target": batch.target,
            "td_error": td_error,
            "importance_weight": batch.weight,
            **dict(self._trained_network.histograms()),
        }
        return UpdateReport(scalars | auxiliary, terms | details, histograms)
