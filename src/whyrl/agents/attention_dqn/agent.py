"""Attention DQN: DQN with a sequence network, and in rps a loss on guessing the opponent's next throw.

It learns from trails of consecutive steps, each begun from the memory that it had when it acted there
(Kapturowski et al. 2019). Guessing who the opponent is follows PopRL (Lanctot et al. 2023).

With `expected_payoff`, the luck of a step's own throw is taken out of its target, so the remainder learns
only what a throw does to later ones.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from whyrl.agents.attention_dqn.network import Output
from whyrl.agents.attention_dqn.policy import AttentionPolicy
from whyrl.agents.attention_dqn.recurrent_state import Notes, RecurrentState
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.agents.dqn.agent import DQN
from whyrl.agents.dqn.sampler import Lesson, replay_for, td_target
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import Filling, stateful
from whyrl.envs.rps.game import last_throws
from whyrl.nets.compiled_pass import TorchPass


def attention_dqn(env_spaces: Spaces, settings: AttentionDQNSettings) -> DQN:
    return DQN(env_spaces, settings, AttentionPolicy, TrailStudy)


@stateful("replay", "mind", "stretch", "kept")
class TrailStudy:
    def __init__(
        self,
        env_spaces: Spaces,
        settings: AttentionDQNSettings,
        policy: AttentionPolicy,
        target: AttentionPolicy | None,
    ) -> None:
        self._settings, self._policy, self._target = settings, policy, target
        note_bytes = sum(column.nbytes for column in Notes.blank(settings, 1))
        self.replay = replay_for(env_spaces, settings, extra_bytes=note_bytes)
        self.mind = RecurrentState(settings, settings.num_envs)
        self.stretch = Filling(Notes.blank(settings, settings.rollout_steps, settings.num_envs))
        self.kept = Filling(Notes.blank(settings, settings.buffer_size))

    def values_to_act_on(self, view: View) -> np.ndarray:
        q_values, notes, _ = self._policy.consider(view, self.mind)
        assert view.elapsed is not None
        for column, rows in zip(self.stretch.rows, notes._replace(elapsed=view.elapsed), strict=True):
            column[self.stretch.filled] = rows
        self.stretch.filled += 1
        return q_values

    def observe(self, stretch: Experience) -> None:
        self._policy.network.update_normalizer(self._policy.newest_frames(stretch.flat().obs))
        slots, count = self.replay.add(stretch), stretch.first.size
        for column, rows in zip(self.kept.rows, self.stretch.rows, strict=True):
            column[slots] = rows.reshape(count, *rows.shape[2:])[count - len(slots) :]
        self.stretch.filled, self.kept.filled = 0, self.replay.rows_in_use

    def lesson(self, rng: np.random.Generator, *, beta: float) -> Lesson:
        settings, policy, replay, table = self._settings, self._policy, self.replay, self.replay.table
        steps, network = settings.unroll_steps, policy.network
        drawn, weight = replay.sample_slots(max(1, settings.batch_size // steps), rng, beta=beta)
        # Trails begin at round step numbers, or an episode's first steps would be in fewer than the rest.
        first = replay.earlier_slots(drawn, self.kept.rows.elapsed[drawn] % steps)
        slots, is_real = replay.sequences(first, steps + settings.n_step)
        obs = np.concatenate((replay.obs(slots[:1]), replay.final_obs(slots[:-1])))
        notes = Notes(self.kept.rows.state[first], *(column[slots] for column in self.kept.rows[1:]))
        output = self._run(policy, obs, notes, slice(steps), network.tensor(notes.state), learning=True)
        q_values = policy.q_values(output)
        with torch.no_grad():
            beyond = policy.q_values(self._run(policy, obs, notes, slice(steps, None), output.state))
            picking_q = valuing_q = torch.cat((q_values, beyond)).cpu().numpy()
            if target := self._target:
                target.return_scale = policy.return_scale
                valued = self._run(target, obs, notes, slice(None), network.tensor(notes.state))
                valuing_q = target.q_values(valued).cpu().numpy()

        learned, is_learned = slots[:steps].ravel(), is_real[:steps].ravel()
        reward, discount, last = replay.n_step_returns(learned, n_step=settings.n_step, gamma=settings.gamma)
        next_row = np.arange(len(learned)) + len(drawn) * (1 + replay.steps_between(learned, last))
        if settings.predictors:  # They have not yet read the step after the newest.
            is_learned = is_learned & (is_real.ravel()[next_row] | (discount == 0))
        action, reward = network.tensor(table.action[learned]), reward / policy.return_scale
        if (payoff := policy.expected_payoff(output)) is not None:
            reward += (
                payoff.gather(1, action)[:, 0].cpu().numpy() - table.reward[learned] / policy.return_scale
            )
        target_q = td_target(
            reward=reward,
            discount=discount,
            picking_q=(picking_q if settings.double_q else valuing_q)[next_row],
            valuing_q=valuing_q[next_row],
            legal=table.final_legal[last],
        )
        weight = np.tile(weight, steps) * is_learned
        losses = self._guessing_losses(output, learned, obs[1 : steps + 1], weight)
        q = q_values.gather(1, action)[:, 0]
        through = TorchPass([q, *(loss for _, loss in losses.values())])

        def backward(slope: np.ndarray, gradient: Tensor) -> None:
            through.backward([slope, *(np.array(factor) for factor, _ in losses.values())], gradient)

        others = {name: (factor, loss.item()) for name, (factor, loss) in losses.items()}
        return Lesson(learned.reshape(steps, -1), through.outputs[0], backward, target_q, weight, others)

    def _run(
        self,
        policy: AttentionPolicy,
        obs: np.ndarray,
        notes: Notes,
        steps: slice,
        state: Tensor,
        *,
        learning: bool = False,
    ) -> Output:
        count = obs[steps].shape[0] * obs.shape[1]
        obs, *rows = (column[steps].reshape(count, *column.shape[2:]) for column in (obs, *notes[1:]))
        return policy.run(obs, Notes(notes.state, *rows), state, learning=learning)

    def _guessing_losses(
        self, output: Output, slots: np.ndarray, next_obs: np.ndarray, weight: np.ndarray
    ) -> dict[str, tuple[float, Tensor]]:
        if output.guess is None:
            return {}
        settings, tensor = self._settings, self._policy.network.tensor
        share = tensor((weight / len(weight)).astype(np.float32))

        def loss(logits: Tensor, answer: np.ndarray) -> Tensor:
            return cross_entropy(logits, tensor(answer.astype(np.int64)), reduction="none") @ share

        theirs = last_throws(next_obs)[..., 1].ravel()
        losses = {"opponent_loss": (settings.opponent_weight, loss(output.guess, theirs))}
        if settings.identity_weight:
            logits, who = self._policy.identity_logits(output), self.replay.table.outcomes[slots, 0]
            losses["identity_loss"] = (settings.identity_weight, loss(logits, who))
        return losses
