"""Running PPO's network one step at a time, while a rollout is collected."""

import numpy as np

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.recurrent_policy import RecurrentPPOPolicy
from whyrl.core.records import View
from whyrl.core.state import stateful


@stateful()
class FeedForwardRolloutPolicy:
    """Runs a policy that needs only the current observation."""

    def __init__(self, policy: PPOPolicy) -> None:
        self._policy = policy

    def output(self, view: View) -> np.ndarray:
        """Return the parameters of each environment's action distribution."""
        return self._policy.action_scores(view.obs)


@stateful("rnn_state")
class RecurrentRolloutPolicy:
    """Runs a recurrent policy, and carries its hidden state for each environment."""

    def __init__(self, policy: RecurrentPPOPolicy, num_envs: int) -> None:
        self._policy = policy
        self.rnn_state = np.zeros((num_envs, policy.rnn_hidden_size), np.float32)

    def output(self, view: View) -> np.ndarray:
        """Return the parameters of each environment's action distribution, and advance the hidden state."""
        actor_output, _, self.rnn_state[:] = self._policy.step(view, self.rnn_state)
        return actor_output
