"""Running PPO's network over a stored rollout: each step alone, or in sequences for an RNN."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.recurrent_policy import RecurrentPPOPolicy
from whyrl.agents.ppo.rollout_policy import RecurrentRolloutPolicy
from whyrl.agents.ppo.settings import PPOSettings
from whyrl.core.records import Experience
from whyrl.core.state import stateful


@stateful()
class FeedForwardUnroller:
    """Runs the actor and the critic of a policy without an RNN over the latest rollout."""

    sequence_length = 1  # consecutive steps of one environment that are learned from together

    def __init__(self, policy: PPOPolicy) -> None:
        self._policy = policy

    def values(self, rollout: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Return the values [time, num_envs] of the observations before and after each action."""
        return values_before_and_after(self._policy.value, rollout)

    def actor_outputs(self, obs: np.ndarray) -> np.ndarray:
        """Return the actor's output for each row."""
        return self._policy.action_scores(obs)

    def forward(self, obs: np.ndarray, rows: np.ndarray) -> list[Tensor]:
        """Return the actor's and the critic's outputs, with gradients. Only an RNN needs the `rows`."""
        return self._policy.network.forward(obs)


@stateful("rnn_states", "first")
class RecurrentUnroller:
    """Runs a recurrent policy over the latest rollout, for truncated backpropagation through time.

    Call `values` first for each rollout, since the other methods start from the hidden states that it stores.
    """

    def __init__(
        self, policy: RecurrentPPOPolicy, rollout_policy: RecurrentRolloutPolicy, settings: PPOSettings
    ) -> None:
        self._policy, self._rollout_policy = policy, rollout_policy
        steps, num_envs = settings.rollout_steps, settings.num_envs
        self._sequence_length = max(n for n in range(1, settings.unroll_steps + 1) if steps % n == 0)
        # The hidden state before each step of the latest rollout, and then the one after its last step.
        self.rnn_states = np.zeros((steps + 1, num_envs, settings.rnn_hidden_size), np.float32)
        self.first = np.zeros((steps, num_envs), bool)  # where an episode begins

    @property
    def sequence_length(self) -> int:
        """The largest divisor of `rollout_steps` that is at most `unroll_steps`."""
        return self._sequence_length

    def values(self, rollout: Experience) -> tuple[np.ndarray, np.ndarray]:
        """Return the values [time, num_envs] before and after each action, and store the hidden states.

        The states are recomputed, since the normaliser has changed, and acting goes on from the last.
        """
        self.first[:], self.rnn_states[0] = rollout.first, self.rnn_states[-1]
        _, value, next_states = self._policy.infer(rollout.flat().obs, self.rnn_states[0], self.first)
        self.rnn_states[1:] = next_states.reshape(*self.first.shape, -1)
        self._rollout_policy.rnn_state[:] = self.rnn_states[-1]

        value = value.reshape(self.first.shape).astype(float)
        next_value, is_last = np.roll(value, -1, axis=0), _is_last_step(rollout)
        no_resets = np.zeros((1, is_last.sum()), bool)
        _, last_value, _ = self._policy.infer(
            rollout.final_obs[is_last], self.rnn_states[1:][is_last], no_resets
        )
        next_value[is_last] = last_value[:, 0]
        return value, next_value

    def actor_outputs(self, obs: np.ndarray) -> np.ndarray:
        """Return the actor's output for `obs`, which holds every row of the rollout."""
        return self._policy.infer(obs, self.rnn_states[0], self.first)[0]

    def forward(self, obs: np.ndarray, rows: np.ndarray) -> list[Tensor]:
        """Return the actor's and the critic's outputs, with gradients, for the `rows` [time, sequences]."""
        initial_state = self.rnn_states.reshape(-1, self.rnn_states.shape[2])[rows[0]]
        return self._policy.unroll(obs, initial_state, self.first.ravel()[rows], training=True)[:2]


def values_before_and_after(
    critic: Callable[[np.ndarray], np.ndarray], rollout: Experience
) -> tuple[np.ndarray, np.ndarray]:
    """Return a feed-forward critic's values [time, num_envs] before and after each action."""
    value = critic(rollout.flat().obs).reshape(rollout.reward.shape)
    next_value, is_last = np.roll(value, -1, axis=0), _is_last_step(rollout)
    next_value[is_last] = critic(rollout.final_obs[is_last])
    return value, next_value


def _is_last_step(rollout: Experience) -> np.ndarray:
    """Return [time, num_envs] where an episode or the rollout ends, so `final_obs` is not the next `obs`."""
    is_last = np.roll(rollout.first, -1, axis=0)
    is_last[-1] = True
    return is_last
