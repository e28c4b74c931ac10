"""AlphaZero's self-play and training, by default with Gumbel search (Danihelka et al. 2022).

Differences from the paper: a value target mixes the return with the search's root value; a game that is
unfinished or truncated is bootstrapped from the network; and self-play and training alternate in one process.
"""

import numpy as np
from torch import Tensor

from whyrl.agents.alphazero.afterstates import afterstate_targets, observe_afterstates
from whyrl.agents.alphazero.gating import challenger_score
from whyrl.agents.alphazero.losses import alphazero_loss, value_loss
from whyrl.agents.alphazero.policy import AlphaZeroPolicy
from whyrl.agents.alphazero.settings import AlphaZeroSettings
from whyrl.agents.search_based.symmetry import RandomSymmetry
from whyrl.agents.search_based.targets import SearchReplayBuffer, make_search_targets
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.rules import Rules
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import capture, restore, stateful
from whyrl.data.replay.buffer import ReplayBatch
from whyrl.data.replay.returns import MaxReturnScaler
from whyrl.nets.optimizer import Adam


@stateful(
    "buffer",
    "policy",
    "challenger",
    "optimizer",
    "rng",
    "updates",
    "updates_due",
    "gate_points",
    "promotions",
    returns="return_scaler",
)
class AlphaZero:
    """The AlphaZero learner.

    With gating, as in AlphaGo Zero, `challenger` is trained, and replaces `policy` only by beating it.
    Otherwise `policy` itself is trained. In both cases `policy` plays the training games, and is saved.
    """

    def __init__(self, env_spaces: Spaces, settings: AlphaZeroSettings, rules: Rules) -> None:
        self._settings, self._rules = settings, rules
        self._layout = env_spaces.observations
        self._has_afterstates = bool(rules.chance and settings.afterstate_value)
        columns = {"afterstate_obs": env_spaces.empty_experience(1).obs, "afterstate_reward": np.zeros(1)}
        self.buffer = SearchReplayBuffer(env_spaces, settings, **(columns if self._has_afterstates else {}))
        self._replay = self.buffer.replay
        policy_settings = settings.with_training_simulations()
        self.policy = AlphaZeroPolicy(env_spaces, policy_settings)
        self.challenger = AlphaZeroPolicy(env_spaces, policy_settings) if settings.gate_every else None
        self._learner = self.challenger or self.policy
        restore(self._learner, capture(self.policy))
        self.optimizer = Adam(self._learner.network, epsilon=1e-6, weight_decay=settings.weight_decay)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.return_scaler = MaxReturnScaler(settings.num_envs)
        self.updates = self.updates_due = 0
        self.gate_points, self.promotions = 0.0, 0

    def apply_schedules(self, settings: AlphaZeroSettings, progress: Progress) -> dict[str, float]:
        """Evaluate the schedules and live settings at `progress`, and return the values to log."""
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._priority_beta = value_at(settings.priority_beta, progress)
        self._temperature = value_at(settings.temperature, progress)
        self._train_search = settings.search_algorithm(playing=False)
        return {"learning_rate": self._learning_rate, "temperature": self._temperature}

    def act(self, view: View) -> np.ndarray:
        """Return self-play actions [num_envs, 1] from a noisy search, and record its statistics."""
        assert view.planning_state is not None
        temperature = self._settings.temperatures(self._temperature, view.elapsed)
        result = self.policy.search(
            view.planning_state, self._train_search, rng=self.rng, temperature=temperature
        )
        targets = make_search_targets(result, result.action, self.policy.return_scale)
        if self._has_afterstates:
            targets = targets._replace(
                **observe_afterstates(view.planning_state, result.action, self._layout)
            )
        self.buffer.record(targets)
        return result.action[:, None]

    def observe(self, rollout: Experience) -> None:
        """Store a rollout, update the scales of observations and returns, and set `updates_due`."""
        settings, learner = self._settings, self._learner
        # `start_from` may have loaded weights into the policy since the challenger was copied from it.
        if self.challenger and not self._replay.added:
            restore(self.challenger, capture(self.policy))
        learner.network.update_normalizer(rollout.flat().obs)
        if settings.normalize_rewards:
            learner.return_scale = self.return_scaler.update(rollout, settings.gamma)
        self.buffer.add(rollout)
        if self._replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step on a sampled batch, and return its metrics if `report` is set."""
        settings, network = self._settings, self._learner.network
        batch = self._replay.sample(
            settings.batch_size,
            self.rng,
            n_step=settings.n_step,
            gamma=settings.gamma,
            beta=self._priority_beta,
        )
        obs, legal = batch.obs, self._replay.table.legal[batch.slot]
        target_policy = self.buffer.targets.policy[batch.slot]
        returns, scale = self._n_step_returns(batch), self._learner.return_scale
        search_weight, search_value = settings.search_value_share, self.buffer.targets.value[batch.slot]
        target_value = ((1 - search_weight) * returns + search_weight * search_value / scale).astype(
            np.float32
        )
        sample_weight = (batch.weight / len(obs)).astype(np.float32)
        if settings.symmetries and self._rules.symmetries:
            symmetry = RandomSymmetry(self._rules.symmetries, len(obs), self.rng)
            obs, legal = symmetry.observations(obs), symmetry.per_action(legal)
            target_policy = symmetry.per_action(target_policy)

        logits, values = self._learner.forward(obs)
        value = values[:, 0]
        loss = alphazero_loss(
            logits=logits,
            value=value,
            legal=network.tensor(legal),
            target_policy=network.tensor(target_policy),
            target_value=network.tensor(target_value),
            sample_weight=network.tensor(sample_weight),
            value_weight=settings.value_weight,
        )
        total, terms = loss.total, {"policy_loss": loss.policy, "value_loss": loss.value}
        if self._has_afterstates:
            terms["afterstate_loss"] = self._afterstate_loss(batch.slot, scale * returns, sample_weight)
            total = total + settings.value_weight * terms["afterstate_loss"]
        gradient_norm = self.optimizer.step(
            total, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm
        )
        predicted_value = value.detach().cpu().numpy()
        self._replay.update_priorities(batch.slot, predicted_value - target_value)
        self.updates += 1
        self.updates_due -= 1
        if settings.gate_every and self.updates % settings.gate_every == 0:
            self._play_gating_match()
        if not report:
            return None

        losses = {name: term.item() for name, term in terms.items()}
        scalars = {
            "loss": total.item(),
            **losses,
            "gradient_norm": gradient_norm,
            "replay_size": self._replay.rows_in_use,
            "search_entropy": float(-(target_policy * np.log(target_policy + 1e-30)).sum(1).mean()),
        }
        if settings.gate_every and self.updates >= settings.gate_every:
            scalars |= {"gate_points": self.gate_points, "promotions": self.promotions}
        histograms = {
            "value": predicted_value,
            "value_target": target_value,
            "importance_weight": batch.weight,
        }
        return UpdateReport(scalars, losses, histograms | dict(network.histograms()))

    def _n_step_returns(self, batch: ReplayBatch) -> np.ndarray:
        """Return [batch]: the n-step returns, in the network's units."""
        returns = batch.reward / self._learner.return_scale
        unfinished = np.flatnonzero(batch.discount)
        if len(unfinished):
            _, bootstrap_value = self._learner.predict(batch.next_obs[unfinished])
            returns[unfinished] += batch.discount[unfinished] * bootstrap_value
        return returns

    def _afterstate_loss(self, slots: np.ndarray, returns: np.ndarray, sample_weight: np.ndarray) -> Tensor:
        """Return the weighted squared error of the values of the slots' afterstates."""
        settings, learner, obs = self._settings, self._learner, self.buffer.targets.afterstate_obs
        assert obs is not None
        obs = obs[slots]
        if settings.symmetries and self._rules.symmetries:
            obs = RandomSymmetry(self._rules.symmetries, len(obs), self.rng).observations(obs)
        target = afterstate_targets(
            self.buffer, slots, returns, gamma=settings.gamma, search_weight=settings.search_value_share
        )
        tensor, has_target = learner.network.tensor, ~np.isnan(target)
        target = np.nan_to_num(target / learner.return_scale).astype(np.float32)
        return tensor(sample_weight * has_target) @ value_loss(learner.forward(obs)[1][:, 1], tensor(target))

    def _play_gating_match(self) -> None:
        games, seed = self._settings.gate_games, int(self.rng.integers(2**31))
        self.gate_points = challenger_score(self._rules, self._learner, self.policy, games=games, seed=seed)
        if self.gate_points >= self._settings.gate_threshold:
            restore(self.policy, capture(self._learner))
            self.promotions += 1
