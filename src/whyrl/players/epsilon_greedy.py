"""Temporally extended epsilon-greedy exploration (Dabney, Ostrovski and Barreto 2021)."""

import numpy as np

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import lowest_actions, random_actions
from whyrl.core.state import stateful


@stateful("repeated_action", "steps_left")
class EpsilonGreedy:
    """Epsilon-greedy exploration that repeats each random action for 1 to `max_repeat` steps."""

    def __init__(self, actions: ActionLayout, *, num_envs: int, max_repeat: int) -> None:
        self._actions, self._max_repeat = actions, max_repeat
        self.repeated_action = lowest_actions(actions, np.ones((num_envs, actions.mask_size), bool))
        self.steps_left = np.zeros(num_envs, np.int64)

    def act(
        self, greedy: np.ndarray, legal: np.ndarray, epsilon: float | np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the `greedy` actions [num_envs, width], with random ones in their place where it explores.

        `epsilon` is the fraction of all steps that are random, counting the repeats.
        """
        mean_repeat = (1 + self._max_repeat) / 2
        start_probability = epsilon / (epsilon + mean_repeat * (1 - epsilon))
        repeating = (self.steps_left > 0) & self._actions.is_legal(self.repeated_action, legal)
        starting = ~repeating & (rng.random(len(greedy)) < start_probability)
        self.steps_left *= repeating
        if count := np.count_nonzero(starting):
            self.repeated_action[starting] = random_actions(self._actions, legal[starting], rng)
            self.steps_left[starting] = 1 + (rng.random(count) * self._max_repeat).astype(np.int64)
        exploring = repeating | starting
        self.steps_left -= exploring
        return np.where(exploring[:, None], self.repeated_action, greedy)
