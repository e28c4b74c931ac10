"""DQN's exploration: from Q-values to the actions of training."""

import numpy as np

from whyrl.agents.dqn.settings import BaseDQNSettings
from whyrl.core.schedules import Progress, value_at
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import masked_argmax, masked_sample
from whyrl.players.epsilon_greedy import EpsilonGreedy


class QActor:
    """Chooses actions from Q-values, by epsilon-greedy or Boltzmann exploration."""

    def __init__(self, actions: ActionLayout, settings: BaseDQNSettings) -> None:
        self._sizes = actions.discrete_sizes
        self.epsilon_greedy = EpsilonGreedy(
            actions, num_envs=settings.num_envs, max_repeat=settings.exploration_repeat
        )

    def apply_schedules(self, settings: BaseDQNSettings, progress: Progress) -> dict[str, float]:
        """Set epsilon or the temperature for this point of the run, and return it for logging."""
        self._epsilon = self._temperature = 0.0
        if settings.exploration == "boltzmann":
            self._temperature = value_at(settings.temperature, progress)
            return {"temperature": self._temperature}
        self._epsilon = value_at(settings.epsilon, progress)
        return {"epsilon": self._epsilon}

    def act(self, q_values: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a legal action [num_envs, 1] for the Q-values [num_envs, actions]."""
        if self._temperature:
            return masked_sample(q_values, legal, self._sizes, self._temperature, rng.random((len(legal), 1)))
        greedy = masked_argmax(q_values, legal, self._sizes)
        return self.epsilon_greedy.act(greedy, legal, self._epsilon, rng)
