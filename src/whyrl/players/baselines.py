"""The baselines `random` and `first`, and constant actions, for any action space."""

import numpy as np

from whyrl.core.records import View
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import lowest_actions, masked_argmax, random_actions


class RandomPolicy:
    """Samples legal actions uniformly."""

    def __init__(self, actions: ActionLayout, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng

    def act(self, view: View) -> np.ndarray:
        """Return a random legal action for each environment."""
        return random_actions(self._actions, view.legal, self._rng)


class EpisodeSeededRandomPolicy:
    """Samples legal actions uniformly in one environment, from a new generator in each episode.

    An episode's actions then do not depend on how long the earlier episodes were.
    """

    def __init__(self, actions: ActionLayout, seed: int) -> None:
        self._actions, self._seed, self._episode = actions, seed, 0
        self._is_one_choice = actions.width == 1 and not actions.num_continuous

    def act(self, view: View) -> np.ndarray:
        """Return a random legal action."""
        assert view.elapsed is not None
        if view.elapsed[0] == 0:
            self._episode += 1
            self._rng = np.random.default_rng([self._seed, self._episode])
        # The two common cases give what `random_actions` would, several times as quickly.
        if not self._actions.mask_size:
            return self._rng.uniform(-1, 1, (1, self._actions.width)).astype(np.float32)
        if self._is_one_choice and view.raw and view.raw.action_mask is None:
            return np.array([[int(self._rng.random() * self._actions.mask_size)]])
        return random_actions(self._actions, view.legal, self._rng)


class FirstActionPolicy:
    """Always takes the lowest legal action."""

    def __init__(self, actions: ActionLayout) -> None:
        self._actions = actions

    def act(self, view: View) -> np.ndarray:
        """Return the lowest legal value of each discrete choice, and the lower bound of each other entry."""
        return lowest_actions(self._actions, view.legal)


class ConstantPolicy:
    """Always takes `action` [width]. Where a mask forbids one of its choices, it takes the nearest value."""

    def __init__(self, actions: ActionLayout, action: np.ndarray) -> None:
        self._sizes, self._action = actions.discrete_sizes, action.astype(actions.dtype)[None]
        distances = [
            np.abs(np.arange(size) - index) for size, index in zip(self._sizes, action, strict=False)
        ]
        self._scores = -np.concatenate([np.empty(0), *distances], dtype=np.float32)[None]

    def act(self, view: View) -> np.ndarray:
        """Return the action, or the nearest legal one, for each environment."""
        action = self._action.repeat(len(view.legal), axis=0)
        if not view.legal.all():
            scores = self._scores.repeat(len(action), axis=0)
            action[:, : len(self._sizes)] = masked_argmax(scores, view.legal, self._sizes)
        return action
