"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n-step returns and prioritised replay.

Deviations: Adam in place of RMSProp. The dueling value and advantages share every hidden layer.
Importance weights are relative to the batch's largest. N-step returns are not corrected for exploration.
Values are learned in units of the running size of returns, so that one recipe fits any reward scale.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.sampler import Study, TransitionStudy
from whyrl.agents.dqn.settings import BaseDQNSettings
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax, masked_sample
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScale
from whyrl.nets.optimizer import Adam, WorkedLoss
from whyrl.players.epsilon_greedy import EpsilonGreedy


def huber_loss(error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And its slope."""
    slope = error.clip(-1, 1)
    return slope * (error - slope / 2), slope


@stateful("policy", "target", "study", "optimizer", "explorer", "rng", "returns", "updates", "updates_due")
class DQN:
    def __init__(
        self,
        env_spaces: Spaces,
        settings: BaseDQNSettings,
        make_policy: Callable[..., Any] = QPolicy,
        make_study: Callable[..., Study] = TransitionStudy,
    ) -> None:
        self._settings, self._choices = settings, env_spaces.actions.discrete_sizes
        self.policy = make_policy(env_spaces, settings)
        normalizer = self.policy.network.normalizer
        self.target = make_policy(env_spaces, settings, normalizer) if settings.target_update_every else None
        self.study = make_study(env_spaces, settings, self.policy, self.target)
        self.optimizer = Adam(self.policy.network, epsilon=1e-6)
        self.explorer = EpsilonGreedy(
            env_spaces.actions, num_envs=settings.num_envs, max_repeat=settings.exploration_repeat
        )
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = ReturnScale(settings.num_envs)
        self.updates = 0
        self.updates_due = 0

    def apply_schedules(self, settings: BaseDQNSettings, progress: Progress) -> dict[str, float]:
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._beta = value_at(settings.priority_beta, progress)
        self._boltzmann = settings.exploration == "boltzmann"
        self._randomness = value_at(settings.temperature if self._boltzmann else settings.epsilon, progress)
        in_force = {"learning_rate": self._learning_rate}
        in_force["temperature" if self._boltzmann else "epsilon"] = self._randomness
        return in_force | ({"priority_beta": self._beta} if settings.prioritized else {})

    def act(self, view: View) -> np.ndarray:
        q_values, legal = self.study.values_to_act_on(view), view.legal
        if self._boltzmann and self._randomness:
            return masked_sample(
                q_values, legal, self._choices, self._randomness, self.rng.random((len(legal), 1))
            )
        greedy = masked_argmax(q_values, legal, self._choices)
        return self.explorer.act(greedy, legal, self._randomness, self.rng)

    def observe(self, stretch: Experience) -> None:
        settings = self._settings
        if settings.normalize_rewards:
            self.policy.return_scale = self.returns.update(stretch.reward, stretch.first, settings.gamma)
        self.study.observe(stretch)
        if self.study.replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    @np.errstate(all="ignore")  # The optimiser says when a loss is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        settings, network = self._settings, self.policy.network
        if self.target and self.updates % settings.target_update_every == 0:
            self.target.network.copy_weights(network)
        lesson, replay = self.study.lesson(self.rng, beta=self._beta), self.study.replay
        predicted, target = lesson.q, lesson.target.astype(np.float32)
        error, share = (predicted - target) * (lesson.weight > 0), lesson.weight / len(target)
        losses, slope = huber_loss(error)
        td_loss = float(share @ losses)
        loss = td_loss + sum(factor * term for factor, term in lesson.other_losses.values())
        norm = self.optimizer.step(
            WorkedLoss(loss, partial(lesson.backward, share * slope)),
            learning_rate=self._learning_rate,
            max_norm=settings.max_grad_norm,
        )
        # The steps of a trail are drawn together, so they share a priority.
        sizes = np.abs(error).reshape(lesson.slots.shape).mean(0)
        replay.update_priorities(lesson.slots.ravel(), np.tile(sizes, len(lesson.slots)))
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None

        scalars = {
            "loss": loss,
            "q": float(predicted.mean()),
            "td_target": float(target.mean()),
            "gradient_norm": norm,
        }
        scalars |= {"td_error": float(np.abs(error).mean()), "replay_size": replay.rows_in_use}
        others = {name: term for name, (_, term) in lesson.other_losses.items()}
        details = {
            "td_loss": td_loss,
            "largest_td_error": float(np.abs(error).max()),
            "importance_weight": float(lesson.weight.mean()),
        }
        histograms = {
            "q": predicted,
            "td_target": target,
            "td_error": error,
            "importance_weight": lesson.weight,
        }
        return UpdateReport(scalars | others, details | others, histograms | dict(network.histograms()))
