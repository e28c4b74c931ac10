"""AlphaZero (Silver et al. 2018), trained by default with Gumbel search (Danihelka et al. 2022).

Deviations: a value target mixes the return with the search's own value, and a game that is still going,
or was cut off, is bootstrapped from the network. Learning and self-play take turns in one process.
"""

import numpy as np
from torch import Tensor

from whyrl.agents.alphazero.gating import challenger_score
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
from whyrl.data.replay.returns import LargestReturn
from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.optimizer import Adam


def policy_losses(*, logits: Tensor, legal: Tensor, target: Tensor) -> Tensor:
    """[batch]: the cross-entropy from the search's policy to the network's over the legal actions."""
    return -(target * logits.masked_fill(~legal, ILLEGAL_LOGIT).log_softmax(1)).sum(1)


@stateful(
    "buffer",
    "policy",
    "challenger",
    "optimizer",
    "rng",
    "returns",
    "updates",
    "updates_due",
    "gate_points",
    "promotions",
)
class AlphaZero:
    def __init__(self, env_spaces: Spaces, settings: AlphaZeroSettings, rules: Rules) -> None:
        self._settings, self._rules = settings, rules
        self.buffer = SearchReplayBuffer(env_spaces, settings)
        self._replay = self.buffer.replay
        in_training = settings.model_copy(update={"play_simulations": settings.simulations})
        self.policy = AlphaZeroPolicy(env_spaces, in_training)
        # With gating, `policy` plays and is saved, and only a challenger that beats it takes its place.
        self.challenger = AlphaZeroPolicy(env_spaces, in_training) if settings.gate_every else None
        self._learner = self.challenger or self.policy
        restore(self._learner, capture(self.policy))
        self.optimizer = Adam(self._learner.network, epsilon=1e-6, weight_decay=settings.weight_decay)
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns = LargestReturn(settings.num_envs)
        self.updates = self.updates_due = 0
        self.gate_points, self.promotions = 0.0, 0

    def apply_schedules(self, settings: AlphaZeroSettings, progress: Progress) -> dict[str, float]:
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._beta = value_at(settings.priority_beta, progress)
        self._temperature = value_at(settings.temperature, progress)
        self._method = settings.search_algorithm(playing=False)
        return {"learning_rate": self._learning_rate, "temperature": self._temperature}

    def act(self, view: View) -> np.ndarray:
        assert view.planning_state is not None
        temperature = self._settings.temperatures(self._temperature, view.elapsed)
        found = self.policy.search(view.planning_state, self._method, rng=self.rng, temperature=temperature)
        self.buffer.record(make_search_targets(found, found.action, self.policy.return_scale))
        return found.action[:, None]

    def observe(self, stretch: Experience) -> None:
        settings, learner = self._settings, self._learner
        if self.challenger and not self._replay.added:  # The run may have begun from another's weights.
            restore(self.challenger, capture(self.policy))
        learner.network.update_normalizer(stretch.flat().obs)
        if settings.normalize_rewards:
            learner.return_scale = self.returns.update(stretch, settings.gamma)
        self.buffer.add(stretch)
        if self._replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    def update(self, *, report: bool) -> UpdateReport | None:
        settings, network = self._settings, self._learner.network
        batch = self._replay.sample(
            settings.batch_size, self.rng, n_step=settings.n_step, gamma=settings.gamma, beta=self._beta
        )
        target = self._value_target(batch).astype(np.float32)
        obs, legal, policy = (
            batch.obs,
            self._replay.table.legal[batch.slot],
            self.buffer.targets.policy[batch.slot],
        )
        if settings.symmetries and self._rules.symmetries:
            turn = RandomSymmetry(self._rules.symmetries, len(obs), self.rng)
            obs, legal, policy = turn.observations(obs), turn.per_action(legal), turn.per_action(policy)
        logits, value = self._learner.trainable_prediction(obs)
        weight = network.tensor((batch.weight / len(target)).astype(np.float32))
        error = value - network.tensor(target)
        policy_loss = weight @ policy_losses(
            logits=logits, legal=network.tensor(legal), target=network.tensor(policy)
        )
        value_loss = weight @ error.square()
        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        norm = self.optimizer.step(loss, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm)
        self._replay.update_priorities(batch.slot, error.detach().cpu().numpy())
        self.updates += 1
        self.updates_due -= 1
        if settings.gate_every and self.updates % settings.gate_every == 0:
            self._hold_gate()
        if not report:
            return None

        losses = {"policy_loss": policy_loss.item(), "value_loss": value_loss.item()}
        scalars = {
            "loss": loss.item(),
            **losses,
            "gradient_norm": norm,
            "replay_size": self._replay.rows_in_use,
        }
        scalars["search_entropy"] = float(-(policy * np.log(policy + 1e-30)).sum(1).mean())
        if settings.gate_every and self.updates >= settings.gate_every:
            scalars |= {"gate_points": self.gate_points, "promotions": self.promotions}
        histograms = {
            "value": value.detach().cpu().numpy(),
            "value_target": target,
            "importance_weight": batch.weight,
        }
        return UpdateReport(scalars, losses, histograms | dict(network.histograms()))

    def _value_target(self, batch: ReplayBatch) -> np.ndarray:
        scale, share = self._learner.return_scale, self._settings.search_value_share
        returns = batch.reward / scale
        if len(unfinished := np.flatnonzero(batch.discount)):
            returns[unfinished] += (
                batch.discount[unfinished] * self._learner.predict(batch.next_obs[unfinished])[1]
            )
        return (1 - share) * returns + share * self.buffer.targets.value[batch.slot] / scale

    def _hold_gate(self) -> None:
        games, seed = self._settings.gate_games, int(self.rng.integers(2**31))
        self.gate_points = challenger_score(self._rules, self._learner, self.policy, games=games, seed=seed)
        if self.gate_points >= self._settings.gate_threshold:
            restore(self.policy, capture(self._learner))
            self.promotions += 1
