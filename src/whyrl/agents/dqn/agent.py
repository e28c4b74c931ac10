"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n-step returns and prioritised replay.

Deviations: Adam in place of RMSProp. The dueling value and advantages share every hidden layer.
Importance weights are relative to the batch's largest. N-step returns are not corrected for exploration.
Values are learned in units of the running size of returns, so that one recipe fits any reward scale.
"""

import numpy as np
from torch.nn.functional import huber_loss

from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.settings import DQNSettings
from whyrl.core.interface import Interface
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.sampling import best_choices, sampled_choices
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.state import stateful
from whyrl.nets.optimizer import Adam
from whyrl.replay.buffer import Batch, Replay
from whyrl.replay.returns import ReturnScale
from whyrl.rollout.epsilon_greedy import EpsilonGreedy


def q_target(
    *,
    reward: np.ndarray,
    discount: np.ndarray,
    picking_q: np.ndarray,
    valuing_q: np.ndarray,
    legal: np.ndarray,
) -> np.ndarray:
    """One network picks the next action and one values it; double Q uses two (van Hasselt et al. 2016).

    `discount` [batch] is zero only after termination: a time limit still bootstraps.
    """
    best = np.where(legal, picking_q, -np.inf).argmax(1)
    return reward + discount * valuing_q[np.arange(len(best)), best]


@stateful
class DQN:
    def __init__(self, interface: Interface, settings: DQNSettings) -> None:
        self._settings, self._choices = settings, interface.actions.choices
        alpha = settings.priority_alpha if settings.prioritized else None
        self.replay = Replay(interface, capacity=settings.buffer_size, copies=settings.copies, alpha=alpha)
        self.policy = QPolicy(interface, settings)
        normalizer = self.policy.network.normalizer
        self.target = QPolicy(interface, settings, normalizer) if settings.target_update_every else None
        self.optimizer = Adam(self.policy.network, epsilon=1e-6)
        self.explorer = EpsilonGreedy(
            interface.actions, copies=settings.copies, longest_hold=settings.random_hold
        )
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = ReturnScale(settings.copies)
        self.updates = 0
        self.updates_due = 0

    def follow(self, settings: DQNSettings, progress: Progress) -> dict[str, float]:
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._beta = value_at(settings.priority_beta, progress)
        self._boltzmann = settings.exploration == "boltzmann"
        self._randomness = value_at(settings.temperature if self._boltzmann else settings.epsilon, progress)
        in_force = {"learning_rate": self._learning_rate}
        in_force["temperature" if self._boltzmann else "epsilon"] = self._randomness
        return in_force | ({"priority_beta": self._beta} if settings.prioritized else {})

    def act(self, view: View) -> np.ndarray:
        q_values, legal = self.policy.q_values(view.obs), view.legal
        if self._boltzmann and self._randomness:
            return sampled_choices(
                q_values, legal, self._choices, self._randomness, self.rng.random((len(legal), 1))
            )
        greedy = best_choices(q_values, legal, self._choices)
        return self.explorer.act(greedy, legal, self._randomness, self.rng)

    def observe(self, stretch: Experience) -> None:
        settings = self._settings
        self.policy.network.observe(stretch.flat().obs)
        if settings.normalize_rewards:
            self.policy.return_scale = self.returns.update(stretch.reward, stretch.first, settings.gamma)
        self.replay.add(stretch)
        if self.replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    def update(self, *, report: bool) -> UpdateReport | None:
        settings, network = self._settings, self.policy.network
        if self.target and self.updates % settings.target_update_every == 0:
            self.target.network.copy_weights(network)
        batch = self.replay.sample(
            settings.batch_size, self.rng, n_step=settings.n_step, gamma=settings.gamma, beta=self._beta
        )
        target = self._target(batch).astype(np.float32)[:, None]
        q = self.policy.trainable_q_values(batch.obs).gather(1, network.tensor(batch.action))
        weight = network.tensor((batch.weight / len(target)).astype(np.float32)[:, None])
        loss = (weight * huber_loss(q, network.tensor(target), reduction="none")).sum()
        norm = self.optimizer.descend(
            loss, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm
        )
        predicted = q.detach().cpu().numpy()
        error = (predicted - target)[:, 0]
        self.replay.reprioritize(batch.slot, error)
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None

        scalars = {"loss": loss.item(), "q": float(predicted.mean()), "gradient_norm": norm}
        scalars |= {"td_error": float(np.abs(error).mean()), "replay_size": self.replay.rows_in_use}
        details = {
            "td_loss": loss.item(),
            "td_target": float(target.mean()),
            "largest_td_error": float(np.abs(error).max()),
            "importance_weight": float(batch.weight.mean()),
        }
        histograms = {
            "q": predicted,
            "td_target": target,
            "td_error": error,
            "importance_weight": batch.weight,
        }
        return UpdateReport(scalars, details, histograms | dict(network.histograms()))

    def _target(self, batch: Batch) -> np.ndarray:
        valuing_q = (self.target or self.policy).q_values(batch.next_obs)
        picks_apart = self.target and self._settings.double_q
        return q_target(
            reward=batch.reward / self.policy.return_scale,
            discount=batch.discount,
            picking_q=self.policy.q_values(batch.next_obs) if picks_apart else valuing_q,
            valuing_q=valuing_q,
            legal=batch.next_legal,
        )
