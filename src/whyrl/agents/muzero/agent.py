"""MuZero's self-play and training (Schrittwieser et al. 2020), with Reanalyse.

By default it searches as Gumbel MuZero does (Danihelka et al. 2022). The main difference from the papers is
the value target. Old and exploratory actions make an n-step return too low, so a fraction of each action's
regret, as estimated by the latest search of that state, is added back. docs/muzero.md lists the others.

`act` is a move of self-play, `observe` stores it, and `update` is a step of training: it samples positions,
reanalyses some of them, builds the targets of the next K steps, unrolls the model, and minimises the loss.
"""

import numpy as np
import torch

from whyrl.agents.muzero.batch import make_unroll_batch
from whyrl.agents.muzero.losses import loss_terms, total_loss
from whyrl.agents.muzero.metrics import unroll_metrics
from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.search_based.symmetry import RandomSymmetry
from whyrl.agents.search_based.targets import SearchReplayBuffer, make_search_targets
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.rules import Rules
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import capture, restore, stateful
from whyrl.data.replay.returns import MaxReturnScaler
from whyrl.nets.optimizer import Adam
from whyrl.players.epsilon_greedy import EpsilonGreedy


@stateful(
    "buffer",
    "policy",
    "target",
    "optimizer",
    "explorer",
    "rng",
    "largest_reward",
    "updates",
    "updates_due",
    returns="return_scaler",
)
class MuZero:
    """The MuZero learner. Of a game's `rules` it uses only the board's symmetries, for data augmentation."""

    def __init__(self, env_spaces: Spaces, settings: MuZeroSettings, rules: Rules | None = None) -> None:
        self._settings = settings
        self._symmetries = (
            rules.symmetries if rules and settings.symmetries and settings.frame_stack == 1 else None
        )
        columns = {}
        if size := env_spaces.actions.num_continuous:
            samples = np.zeros((1, settings.sampled_actions, size), np.float32)
            columns = {"policy": samples[..., 0], "sampled_actions": samples}
        self.buffer = SearchReplayBuffer(env_spaces, settings, **columns)
        self._replay = self.buffer.replay
        policy_settings = settings.with_training_simulations()
        self.policy = MuZeroPolicy(env_spaces, policy_settings)
        self.target = MuZeroPolicy(env_spaces, policy_settings)  # gives the bootstrap values
        self.optimizer = Adam(self.policy.network, epsilon=1e-6, weight_decay=settings.weight_decay)
        self.explorer = EpsilonGreedy(
            env_spaces.actions, num_envs=settings.num_envs, max_repeat=settings.exploration_repeat
        )
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        # The largest magnitudes seen so far, which are the units of the value and the reward head.
        self.return_scaler, self.largest_reward = MaxReturnScaler(settings.num_envs), 0.0
        self.updates = self.updates_due = 0

    def apply_schedules(self, settings: MuZeroSettings, progress: Progress) -> dict[str, float]:
        """Evaluate the schedules and live settings at `progress`, and return the values to log."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._priority_beta = value_at(settings.priority_beta, progress)
        self._temperature = value_at(settings.temperature, progress)
        self._epsilon = value_at(settings.epsilon, progress)
        self._train_search = settings.search_algorithm(playing=False)
        return {
            "learning_rate": self._learning_rate,
            "temperature": self._temperature,
            "epsilon": self._epsilon,
        }

    def act(self, view: View) -> np.ndarray:
        """Return epsilon-greedy actions [num_envs, width] from a noisy search, and record its statistics."""
        policy = self.policy
        temperature = self._settings.temperatures(self._temperature, view.elapsed)
        result = policy.search(
            policy.represent(view.obs), view.legal, self._train_search, rng=self.rng, temperature=temperature
        )
        action = self.explorer.act(result.action_rows, view.legal, self._epsilon, self.rng)
        self.buffer.record(make_search_targets(result, result.index_of(action), policy.return_scale))
        return action

    def observe(self, rollout: Experience) -> None:
        """Store a rollout, update the scales of observations, rewards and returns, and set `updates_due`."""
        settings, policy = self._settings, self.policy
        policy.network.update_normalizer(rollout.flat().obs)
        if settings.normalize_rewards:
            self.largest_reward = max(self.largest_reward, float(np.abs(rollout.reward).max()))
            policy.reward_scale = self.largest_reward or 1.0
            policy.return_scale = self.return_scaler.update(rollout, settings.gamma)
        self.buffer.add(rollout)
        if self._replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step on sampled sequences, and return its metrics if `report` is set."""
        settings, policy = self._settings, self.policy
        if self.updates % settings.target_update_every == 0:
            restore(self.target, capture(policy))  # a hard update of the target network
        slots, importance_weight = self._replay.sample_slots(
            settings.batch_size, self.rng, beta=self._priority_beta
        )
        num_reanalysed = round(settings.reanalyse * len(slots))
        self._reanalyse(self.rng.permutation(slots)[:num_reanalysed])
        batch = make_unroll_batch(self.buffer, slots, settings, self._bootstrap_value, self.rng)
        if self._symmetries:
            batch = batch.augmented(RandomSymmetry(self._symmetries, len(slots), self.rng))

        unroll = policy.unroll(batch.obs[0], batch.action, batch.obs[1:])
        terms = loss_terms(policy, unroll, batch, settings)
        loss = total_loss(terms, importance_weight, unroll_steps=settings.unroll_steps)
        gradient_norm = self.optimizer.step(
            loss, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm
        )

        value = policy.to_scalar(unroll.value).reshape(batch.value.shape) * policy.return_scale
        root_value_error = (value[0] - batch.value[0]) / policy.return_scale
        self._replay.update_priorities(slots, root_value_error)
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None

        reward = policy.to_scalar(unroll.reward).reshape(batch.reward.shape) * policy.reward_scale
        metrics = unroll_metrics(terms, batch, value=value, reward=reward)
        metrics.scalars.update(
            loss=loss.item(), gradient_norm=gradient_norm, replay_size=self._replay.rows_in_use
        )
        if unroll.chance:
            usage = np.bincount(unroll.chance.code[: len(slots)].cpu().numpy()) / len(slots)
            metrics.scalars["codes_in_use"] = float(np.exp(-usage @ np.log(usage + 1e-30)))
        metrics.details["weight_norm"] = torch.linalg.vector_norm(policy.network.flat).item()
        metrics.histograms["importance_weight"] = importance_weight
        metrics.histograms.update(policy.network.histograms())
        return metrics

    def _reanalyse(self, slots: np.ndarray) -> None:
        """Search the stored states at `slots` again with the latest weights, and replace their targets."""
        if not len(slots):
            return
        policy, table = self.policy, self._replay.table
        latent = policy.represent(self._replay.obs(slots))
        action = table.action[slots]
        result = policy.search(
            latent, table.legal[slots], self._train_search, rng=self.rng, root_action=action
        )
        targets = make_search_targets(result, result.index_of(action), policy.return_scale)
        self.buffer.targets.write(slots, targets)

    def _bootstrap_value(self, obs: np.ndarray) -> np.ndarray:
        """Return the target network's values [batch], at which the n-step returns end."""
        return self.target.value(self.target.represent(obs))
