"""Epsilon-greedy acting whose random actions can last (Dabney, Ostrovski and Barreto 2021)."""

import numpy as np

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import lowest_actions, random_actions
from whyrl.core.state import stateful


@stateful("held", "steps_left")
class EpsilonGreedy:
    """A random action is kept for 1 to `longest_hold` steps, and `epsilon` is their share of all steps."""

    def __init__(self, actions: ActionLayout, *, num_envs: int, max_repeat: int) -> None:
        self._actions, self._longest_hold = actions, max_repeat
        self.held = lowest_actions(actions, np.ones((num_envs, actions.mask_size), bool))
        self.steps_left = np.zeros(num_envs, np.int64)

    def act(
        self, greedy: np.ndarray, legal: np.ndarray, epsilon: float | np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        mean_hold = (1 + self._longest_hold) / 2
        chance_to_begin = epsilon / (epsilon + mean_hold * (1 - epsilon))
        holding = (self.steps_left > 0) & self._actions.is_legal(self.held, legal)
        begins = ~holding & (rng.random(len(greedy)) < chance_to_begin)
        self.steps_left *= holding
        if count := np.count_nonzero(begins):
            self.held[begins] = random_actions(self._actions, legal[begins], rng)
            self.steps_left[begins] = 1 + (rng.random(count) * self._longest_hold).astype(np.int64)
        exploring = holding | begins
        self.steps_left -= exploring
        return np.where(exploring[:, None], self.held, greedy)
