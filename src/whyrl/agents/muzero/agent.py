"""MuZero (Schrittwieser et al. 2020), with reanalysis, and by default Gumbel search (Danihelka et al. 2022).

Deviations: docs/muzero.md lists them. The one that matters most is in the value target. A return of old or
exploring actions is too low, so each step's regret, as the latest search of it sees it, is added back.
"""

import numpy as np
import torch

from whyrl.agents.muzero.batch import UnrollBatch, make_unroll_batch
from whyrl.agents.muzero.losses import Unrolled, Unroller, step_weights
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
from whyrl.data.replay.returns import LargestReturn
from whyrl.nets.optimizer import Adam
from whyrl.players.epsilon_greedy import EpsilonGreedy


@stateful(
    "buffer",
    "policy",
    "target",
    "optimizer",
    "explorer",
    "rng",
    "returns",
    "largest_reward",
    "updates",
    "updates_due",
)
class MuZero:
    def __init__(self, env_spaces: Spaces, settings: MuZeroSettings, rules: Rules | None = None) -> None:
        """Of the `rules`, it uses only the symmetries."""
        self._settings = settings
        self._symmetries = (
            rules.symmetries if rules and settings.symmetries and settings.frame_stack == 1 else None
        )
        self.buffer = SearchReplayBuffer(env_spaces, settings)
        self._replay = self.buffer.replay
        in_training = settings.model_copy(update={"play_simulations": settings.simulations})
        self.policy, self.target = (
            MuZeroPolicy(env_spaces, in_training),
            MuZeroPolicy(env_spaces, in_training),
        )
        self._unroller = Unroller(self.policy, env_spaces, settings)
        self.optimizer = Adam(self.policy.network, epsilon=1e-6, weight_decay=settings.weight_decay)
        self.explorer = EpsilonGreedy(
            env_spaces.actions, num_envs=settings.num_envs, max_repeat=settings.exploration_repeat
        )
        self.rng = np.random.default_rng(derive_seed(settings.seed, "agent"))
        self.returns, self.largest_reward = LargestReturn(settings.num_envs), 0.0
        self.updates = self.updates_due = 0

    def apply_schedules(self, settings: MuZeroSettings, progress: Progress) -> dict[str, float]:
        self._learning_rate = value_at(settings.learning_rate, progress)
        self._beta = value_at(settings.priority_beta, progress)
        self._temperature = value_at(settings.temperature, progress)
        self._epsilon = value_at(settings.epsilon, progress)
        self._method = settings.search_algorithm(playing=False)
        return {
            "learning_rate": self._learning_rate,
            "temperature": self._temperature,
            "epsilon": self._epsilon,
        }

    def act(self, view: View) -> np.ndarray:
        policy, temperature = self.policy, self._settings.temperatures(self._temperature, view.elapsed)
        found = policy.search(
            policy.represent(view.obs), view.legal, self._method, rng=self.rng, temperature=temperature
        )
        action = self.explorer.act(found.action[:, None], view.legal, self._epsilon, self.rng)
        self.buffer.record(make_search_targets(found, action[:, 0], policy.return_scale))
        return action

    def observe(self, stretch: Experience) -> None:
        settings, policy = self._settings, self.policy
        policy.network.update_normalizer(stretch.flat().obs)
        if settings.normalize_rewards:
            self.largest_reward = max(self.largest_reward, float(np.abs(stretch.reward).max()))
            policy.reward_scale = self.largest_reward or 1.0
            policy.return_scale = self.returns.update(stretch, settings.gamma)
        self.buffer.add(stretch)
        if self._replay.added >= settings.learning_starts:
            self.updates_due = settings.updates_per_rollout

    def update(self, *, report: bool) -> UpdateReport | None:
        settings, network = self._settings, self.policy.network
        if self.updates % settings.target_update_every == 0:
            restore(self.target, capture(self.policy))
        roots, importance = self._replay.sample_slots(settings.batch_size, self.rng, beta=self._beta)
        self._reanalyse(self.rng.permutation(roots)[: round(settings.reanalyse * len(roots))])
        lesson = make_unroll_batch(self.buffer, roots, settings, self._bootstrap_value, self.rng)
        if self._symmetries:
            lesson = lesson.augmented(RandomSymmetry(self._symmetries, len(roots), self.rng))

        unrolled, share = self._unroller.unroll(lesson), (importance / len(roots)).astype(np.float32)
        terms = unrolled.terms.values()
        weights = [
            step_weights(term, unroll_steps=settings.unroll_steps) * share * term.weight for term in terms
        ]
        loss = torch.cat([term.losses for term in terms]) @ network.tensor(np.concatenate(weights).ravel())
        norm = self.optimizer.step(loss, learning_rate=self._learning_rate, max_norm=settings.max_grad_norm)
        self._replay.update_priorities(
            roots, (unrolled.value[0] - lesson.value[0]) / self.policy.return_scale
        )
        self.updates += 1
        self.updates_due -= 1
        if not report:
            return None
        scalars, details, histograms = _measures(lesson, unrolled)
        scalars |= {"loss": loss.item(), "gradient_norm": norm, "replay_size": self._replay.rows_in_use}
        details["weight_norm"] = torch.linalg.vector_norm(network.flat).item()
        histograms |= {"importance_weight": importance, **dict(network.histograms())}
        return UpdateReport(scalars, details, histograms)

    def _reanalyse(self, slots: np.ndarray) -> None:
        if len(slots):
            policy, table = self.policy, self._replay.table
            found = policy.search(
                policy.represent(self._replay.obs(slots)), table.legal[slots], self._method, rng=self.rng
            )
            self.buffer.overwrite_targets(
                slots, make_search_targets(found, table.action[slots, 0], policy.return_scale)
            )

    def _bootstrap_value(self, obs: np.ndarray) -> np.ndarray:
        return self.target.latent_networks.predict(self.target.represent(obs))[1] * self.target.return_scale


def _measures(
    lesson: UnrollBatch, unrolled: Unrolled
) -> tuple[dict[str, float], dict[str, float], dict[str, np.ndarray]]:
    """Each head's loss; and for each unroll step, its loss and its predictions beside their targets."""
    scalars, details, histograms, states = {}, {}, {}, len(lesson.value)
    for name, term in unrolled.terms.items():
        losses = term.losses.detach().cpu().numpy().reshape(term.known.shape)
        scalars[f"{name}_loss"] = float(losses[term.known].mean())
        for step, (row, known) in enumerate(zip(losses, term.known, strict=True), states - len(losses)):
            if known.any():
                details[f"{name}_loss/{step}"] = float(row[known].mean())
                histograms[f"{name}_losses/{step}"] = row[known]
    compared = {"value": (unrolled.value, lesson.value), "reward": (unrolled.reward, lesson.reward)}
    for name, (predicted, target) in compared.items():
        rows = zip(predicted, target, unrolled.terms[name].known, strict=True)
        for step, (ours, right, known) in enumerate(rows, states - len(target)):
            if known.any():
                details[f"{name}_squared_error/{step}"] = float(np.square(ours - right)[known].mean())
                histograms |= {f"{name}/{step}": ours[known], f"{name}_target/{step}": right[known]}
    return scalars, details, histograms
