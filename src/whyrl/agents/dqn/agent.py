"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n-step returns and prioritised replay.

Deviations from the papers:
- The optimiser is Adam, not RMSProp.
- The dueling value and advantages share every hidden layer, unless `separate_streams` is set.
- Importance-sampling weights are divided by the largest in the batch.
- N-step returns have no off-policy correction.
- Rewards are divided by the running scale of the returns, so the same settings fit any reward scale.
"""

import numpy as np
from torch import Tensor

from whyrl.agents.dqn.actor import QActor
from whyrl.agents.dqn.hand_derived import DQNGradient
from whyrl.agents.dqn.losses import TDBatch, td_loss, td_target
from whyrl.agents.dqn.metrics import q_learning_report
from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.replay import make_replay_buffer
from whyrl.agents.dqn.settings import DQNSettings
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScale
from whyrl.nets.loss_minimizer import LossMinimizer
from whyrl.nets.optimizer import Adam


@stateful(
    "policy",
    "target",
    "replay",
    "optimizer",
    "rng",
    "returns",
    "updates",
    "updates_due",
    explorer="actor.epsilon_greedy",
)
class DQN:
    """The DQN learner: it adds each rollout to the replay buffer, and then learns from sampled batches."""

    def __init__(self, env_spaces: Spaces, settings: DQNSettings) -> None:
        self._settings = settings
        self.policy = QPolicy(env_spaces, settings)
        network = self.policy.network
        self.target = (
            QPolicy(env_spaces, settings, network.normalizer) if settings.target_update_every else None
        )
        self.actor = QActor(env_spaces.actions, settings)
        self.replay = make_replay_buffer(env_spaces, settings)
        self.optimizer = Adam(network, epsilon=1e-6)
        hand_derived = DQNGradient(self.policy, settings, env_spaces.actions.mask_size)
        self._minimizer = LossMinimizer(network, self.optimizer, self._loss, hand_derived)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = ReturnScale(settings.num_envs)
        self.updates = 0
        self.updates_due = 0

    def apply_schedules(self, settings: DQNSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._priority_beta = value_at(settings.priority_beta, progress)
        scheduled = {"learning_rate": self._learning_rate} | self.actor.apply_schedules(settings, progress)
        if settings.prioritized:
            scheduled["priority_beta"] = self._priority_beta
        return scheduled

    def act(self, view: View) -> np.ndarray:
        """Return an exploring action for each environment."""
        return self.actor.act(self.policy.q_values(view.obs), view.legal, self.rng)

    def observe(self, rollout: Experience) -> None:
        """Add a rollout [time, num_envs] to the replay buffer and to the running statistics."""
        settings = self._settings
        if settings.normalize_rewards:
            self.policy.return_scale = self.returns.update(rollout.reward, rollout.first, settings.gamma)
        self.policy.network.update_normalizer(rollout.flat().obs)
        self.replay.add(rollout)
        if self.replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    @np.errstate(all="ignore")  # The optimiser raises an error if the gradient is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step on a sampled batch, and return its metrics if `report` is set."""
        settings, policy = self._settings, self.policy
        if self.target and self.updates % settings.target_update_every == 0:
            self.target.network.copy_weights(policy.network)

        sample = self.replay.sample(
            settings.batch_size,
            self.rng,
            n_step=settings.n_step,
            gamma=settings.gamma,
            beta=self._priority_beta,
        )
        next_q = (self.target or policy).q_values(sample.next_obs)
        target = td_target(
            reward=sample.reward / policy.return_scale,
            discount=sample.discount,
            next_q_selector=policy.q_values(sample.next_obs) if self.target and settings.double_q else next_q,
            next_q_value=next_q,
            next_legal=sample.next_legal,
        )
        batch = TDBatch(sample.action, target, sample.weight)
        result = self._minimizer.step(
            sample.obs,
            batch,
            learning_rate=self._learning_rate,
            max_norm=settings.max_grad_norm,
            report=report,
        )

        q = policy.q_of_actions(result.outputs, batch.action)
        td_error = q - target
        self.replay.update_priorities(sample.slot, td_error)
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None
        return q_learning_report(
            policy.network,
            batch,
            q=q,
            td_error=td_error,
            loss=sum(result.terms.values()),
            terms=result.terms,
            gradient_norm=result.gradient_norm,
            replay_size=self.replay.rows_in_use,
        )

    def _loss(self, outputs: list[Tensor], batch: TDBatch) -> dict[str, Tensor]:
        """Return the terms of the loss on a batch, given the network's outputs for it."""
        tensor = self.policy.network.tensor
        q = self.policy.q_from_outputs(outputs).gather(1, tensor(batch.action))[:, 0]
        return {"td_loss": td_loss(q, tensor(batch.target), tensor(batch.weight))}
