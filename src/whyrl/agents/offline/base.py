"""What behaviour cloning and implicit Q-learning share: a policy that learns from weighted logged actions."""

import numpy as np
from torch import Tensor

from whyrl.agents.offline.hand_derived import PolicyBatch, PolicyGradient
from whyrl.agents.offline.losses import expectile_loss, policy_loss
from whyrl.agents.offline.start import fit_scales
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.config.offline_settings import OfflineSettings
from whyrl.core.records import Experience
from whyrl.core.schedules import Progress, value_at
from whyrl.core.state import stateful
from whyrl.nets.distributions import evaluate_actions
from whyrl.nets.loss_minimizer import LossMinimizer, StepResult
from whyrl.nets.optimizer import Adam

_MIN_LOG_STD = -3.0  # A copy of a controller with no noise would shrink the std without end.


@stateful("policy", "optimizer", "batches", "updates_due", "typical_value")
class WeightedCloning:
    """Holds the latest batches of the log, and trains the actor and the value function on them."""

    def __init__(self, settings: OfflineSettings, trajectories: Trajectories, steps: np.ndarray) -> None:
        self._settings, spaces = settings, trajectories.history.spaces
        self._actions = spaces.actions
        self.policy = PPOPolicy(spaces, settings)
        self.typical_value = fit_scales(self.policy, trajectories, steps, settings.gamma)
        self.optimizer = Adam(self.policy.network, epsilon=1e-8)
        gradient = PolicyGradient(spaces.actions)
        self._minimizer = LossMinimizer(self.policy.network, self.optimizer, self._loss, gradient)
        self.batches = spaces.empty_experience(settings.rollout_steps, settings.batch_size)
        self.updates_due = 0

    @property
    def rows_in_use(self) -> int:
        """The number of batches that a checkpoint needs: those that are still to be learned from."""
        return self.updates_due

    @property
    def learning_rate(self) -> float:
        """The learning rate at this point of the run."""
        return self._learning_rate

    def apply_schedules(self, settings: OfflineSettings, progress: Progress) -> dict[str, float]:
        """Set the learning rate for this point of the run, and return it for logging."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        return {"learning_rate": self._learning_rate}

    def observe(self, batches: Experience) -> None:
        """Keep batches [count, batch size], and make an update due for each."""
        self.updates_due = len(batches.obs)
        for own, column in zip(self.batches, batches, strict=True):
            own[: self.updates_due] = column

    def next_batch(self) -> Experience:
        """Return a batch that has not been learned from, and count its update as made."""
        self.updates_due -= 1
        return Experience(*(column[self.updates_due] for column in self.batches))

    def td_target(self, batch: Experience) -> np.ndarray:
        """Return the reward plus the discounted value of the next state, in the scale of the values."""
        next_value = self._settings.gamma * ~batch.terminated * self.policy.value(batch.final_obs)
        return (batch.reward / self.policy.return_scale + next_value).astype(np.float32)

    def step(
        self,
        batch: Experience,
        weight: np.ndarray,
        value_target: np.ndarray,
        expectile: float,
        *,
        report: bool,
    ) -> StepResult:
        """Take one gradient step of the actor and the value function."""
        result = self._minimizer.step(
            batch.obs,
            PolicyBatch(batch.legal, batch.action, weight.astype(np.float32), value_target, expectile),
            learning_rate=self._learning_rate,
            max_norm=self._settings.max_grad_norm,
            report=report,
        )
        self.policy.network.free_parameters[0].data.clamp_(min=_MIN_LOG_STD)
        return result

    def _loss(self, outputs: list[Tensor], batch: PolicyBatch) -> dict[str, Tensor]:
        (actor_output, value, log_std), tensor = outputs, self.policy.network.tensor
        log_probability, _ = evaluate_actions(
            self._actions, actor_output, tensor(batch.legal), log_std, tensor(batch.action)
        )
        return {
            "policy_loss": policy_loss(log_probability, tensor(batch.weight)),
            "value_loss": expectile_loss(value[:, 0], tensor(batch.value_target), batch.expectile),
        }
