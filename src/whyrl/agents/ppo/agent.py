"""Proximal policy optimisation (Schulman et al. 2017), with GAE.

Deviations: advantages are standardised over a whole stretch, not each batch. The old probabilities are
computed when the stretch is complete, just after the observation statistics have taken it in, so that
the ratios start at exactly 1 and a saved policy matches the statistics saved with it.

Each loss comes with its slope, since autograd would take longer over them than over a small network.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.recurrent import RecurrentPolicy, TrailReader
from whyrl.agents.ppo.sampler import Reader, StepReader
from whyrl.agents.ppo.settings import BasePPOSettings, PPOSettings
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScale, generalized_advantages
from whyrl.nets.optimizer import Adam, WorkedLoss
from whyrl.system.memory import require_memory


def surrogate_loss(
    *, ratio: np.ndarray, advantage: np.ndarray, clip_range: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The pessimistic of the clipped and unclipped objectives, as a loss, and its slope by the log ratio."""
    loss = ratio * -advantage
    if clip_range is None:
        return loss, loss
    clipped = np.minimum(np.maximum(ratio, 1 - clip_range), 1 + clip_range) * -advantage
    return np.maximum(loss, clipped), np.where(loss < clipped, 0, loss)


def kl_divergence(log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """KL(old || new) from actions that the old policy drew (unbiased, and never negative), and its slope."""
    slope = np.expm1(log_ratio)
    return slope - log_ratio, slope


def make_policy(env_spaces: Spaces, settings: BasePPOSettings) -> PPOPolicy | RecurrentPolicy:
    if isinstance(settings, PPOSettings) and settings.rnn_hidden_size:
        return RecurrentPolicy(env_spaces, settings)
    return PPOPolicy(env_spaces, settings)


class RolloutBuffer(NamedTuple):
    """The latest stretch, one row a transition, as the updates need it."""

    obs: np.ndarray
    legal: np.ndarray
    action: np.ndarray
    old_log_probability: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray


@stateful(
    "policy",
    "reader",
    "optimizer",
    "rng",
    "returns",
    "buffer",
    "order",
    "updates_due",
    "kl_factor",
    "explained_variance",
)
class PPO:
    def __init__(self, env_spaces: Spaces, settings: BasePPOSettings) -> None:
        rows = settings.rollout_size
        what = f"A stretch of {rows:,} steps"
        require_memory(
            2 * rows * env_spaces.transition_bytes, what=what, fix="Lower copies or rollout_steps."
        )
        self._settings = settings
        self.policy = policy = make_policy(env_spaces, settings)
        self.reader: Reader
        if isinstance(policy, PPOPolicy):
            self.reader = StepReader(policy)
        else:
            assert isinstance(settings, PPOSettings)
            self.reader = TrailReader(policy, settings)
        trail_steps = self.reader.trail_steps
        # [time, trail]: the rows of each trail
        self._trails = (
            np.arange(rows)
            .reshape(-1, trail_steps, settings.num_envs)
            .swapaxes(0, 1)
            .reshape(trail_steps, -1)
        )
        self._batches = min(max(1, round(rows / settings.batch_size)), rows // trail_steps)
        self.optimizer = Adam(self.policy.network, epsilon=1e-5)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = ReturnScale(settings.num_envs)
        blank = env_spaces.empty_experience(rows)
        self.buffer = RolloutBuffer(blank.obs, blank.legal, blank.action, *np.zeros((3, rows), np.float32))
        self.order = np.zeros(rows // trail_steps, np.int64)
        self.updates_due = 0
        self.kl_factor = 1.0
        self.explained_variance = 0.0

    @property
    def rows_in_use(self) -> int:
        return self._trails.size if self.updates_due else 0

    @property
    def updates_per_rollout(self) -> int:
        return self._settings.epochs * self._batches

    def apply_schedules(self, settings: BasePPOSettings, progress: Progress) -> dict[str, float]:
        self._gamma = settings.gamma
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._entropy_weight = value_at(settings.entropy_weight, progress)
        self._kl_penalty = value_at(settings.kl_penalty, progress)
        self._clip_range = None if settings.clip_range is None else value_at(settings.clip_range, progress)
        in_force = {"learning_rate": self._learning_rate, "entropy_weight": self._entropy_weight}
        return in_force | ({} if self._clip_range is None else {"clip_range": self._clip_range})

    def act(self, view: View) -> np.ndarray:
        return self.reader.explore(view, self.rng)

    def observe(self, stretch: Experience) -> None:
        settings, policy, rows, lessons = self._settings, self.policy, stretch.flat(), self.buffer
        policy.network.update_normalizer(rows.obs)
        if settings.normalize_rewards:
            policy.return_scale = self.returns.update(stretch.reward, stretch.first, self._gamma)
        value, final_value = self.reader.values(stretch)
        advantage = generalized_advantages(
            stretch.reward / policy.return_scale,
            value,
            final_value,
            stretch.terminated,
            stretch.first,
            self._gamma,
            settings.gae_lambda,
        )
        target = value + advantage
        self.explained_variance = float(1 - advantage.var() / target.var()) if target.var() > 0 else 0.0
        if settings.normalize_advantages and advantage.size > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        lessons.obs[:], lessons.legal[:], lessons.action[:] = rows.obs, rows.legal, rows.action
        lessons.old_log_probability[:] = self._log_probabilities()
        lessons.advantage[:], lessons.value_target[:] = advantage.ravel(), target.ravel()
        self.updates_due = self.updates_per_rollout

    @np.errstate(all="ignore")  # The optimiser says when a loss is not finite.
    def update(self, *, report: bool) -> UpdateReport | None:
        settings, outputs = self._settings, self.policy.outputs
        rows = self._next_rows()
        batch = RolloutBuffer(*(column.take(rows.ravel(), 0) for column in self.buffer))
        through = self.reader.forward(batch.obs, rows)
        output, value = through.outputs
        likelihood = outputs.likelihood(output, batch.legal, batch.action)
        log_ratio = likelihood.log_probability - batch.old_log_probability
        ratio, error = np.exp(log_ratio), value[:, 0] - batch.value_target
        policy_loss, slope = surrogate_loss(
            ratio=ratio, advantage=batch.advantage, clip_range=self._clip_range
        )
        terms = {"policy_loss": policy_loss, "entropy_loss": -self._entropy_weight * likelihood.entropy}
        terms["value_loss"] = settings.value_weight * np.square(error)
        if kl_weight := self._kl_penalty * self.kl_factor:
            kl, kl_slope = kl_divergence(log_ratio)
            terms["kl_loss"], slope = kl_weight * kl, slope + kl_weight * kl_slope
        loss = float(np.add.reduce(list(terms.values()), None)) / rows.size

        def add_gradient(gradient: Tensor) -> None:
            by_output, by_log_std = likelihood.slopes(slope / rows.size, -self._entropy_weight / rows.size)
            through.backward([by_output, error[:, None] * (2 * settings.value_weight / rows.size)], gradient)
            outputs.add_noise_gradient(by_log_std)

        norm = self.optimizer.step(
            WorkedLoss(loss, add_gradient), learning_rate=self._learning_rate, max_norm=settings.max_grad_norm
        )
        self.updates_due -= 1
        if not self.updates_due and settings.kl_target is not None:
            self._adapt_kl_factor(settings.kl_target)
        if not report:
            return None

        scalars = {"loss": loss, "entropy": float(likelihood.entropy.mean())}
        scalars |= {"kl": float(kl_divergence(log_ratio)[0].mean()), "gradient_norm": norm}
        scalars["explained_variance"] = self.explained_variance
        if self._clip_range is not None:
            scalars["clip_fraction"] = float((np.abs(ratio - 1) > self._clip_range).mean())
        if kl_weight:
            scalars["kl_penalty"] = kl_weight
        details = {"kl_loss": 0.0} | {name: float(term.mean()) for name, term in terms.items()}
        histograms = {"ratio": ratio, "value": value, "advantage": batch.advantage}
        histograms |= {"value_target": batch.value_target, "action": batch.action}
        return UpdateReport(scalars, details, histograms | dict(self.policy.network.histograms()))

    def _log_probabilities(self) -> np.ndarray:
        lessons = self.buffer
        output = self.reader.actor_outputs(lessons.obs)
        return self.policy.outputs.likelihood(output, lessons.legal, lessons.action).log_probability

    def _next_rows(self) -> np.ndarray:
        """Batches are made equal, since a small leftover one would take a full step on a noisy gradient."""
        trails, position = len(self.order), -self.updates_due % self._batches
        if position == 0:
            self.order[:] = self.rng.permutation(trails)
        chosen = self.order[position * trails // self._batches : (position + 1) * trails // self._batches]
        return self._trails.take(chosen, 1)

    def _adapt_kl_factor(self, target: float) -> None:
        kl = kl_divergence(self._log_probabilities() - self.buffer.old_log_probability)[0].mean()
        factor = 2.0 if kl > 1.5 * target else 0.5 if kl < target / 1.5 else 1.0
        self.kl_factor = min(max(self.kl_factor * factor, 1e-4), 1e4)
