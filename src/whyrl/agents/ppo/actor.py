"""PPO's actors, which sample the actions of training."""

import numpy as np

from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.ppo.recurrent_policy import RecurrentPPOPolicy
from whyrl.core.records import View
from whyrl.core.state import stateful


@stateful()
class FeedForwardActor:
    """Samples actions from a policy that needs only the current observation."""

    def __init__(self, policy: PPOPolicy) -> None:
        self._policy = policy

    def act(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """Return a sampled action for each environment."""
        return self._policy.distribution.sample(self._policy.action_scores(view.obs), view.legal, rng)


@stateful("rnn_state")
class RecurrentActor:
    """Samples actions from a recurrent policy, and carries its hidden state for each environment."""

    def __init__(self, policy: RecurrentPPOPolicy, num_envs: int) -> None:
        self._policy = policy
        self.rnn_state = np.zeros((num_envs, policy.rnn_hidden_size), np.float32)

    def act(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """Return a sampled action for each environment, and advance the hidden state."""
        actor_output, _, self.rnn_state[:] = self._policy.step(view, self.rnn_state)
        return self._policy.distribution.sample(actor_output, view.legal, rng)
