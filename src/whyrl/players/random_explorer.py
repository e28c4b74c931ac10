"""Epsilon-greedy exploration with a different epsilon in each episode, to collect data for a model."""

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.state import stateful
from whyrl.players.epsilon_greedy import EpsilonGreedy


@stateful("exploration", "epsilon")
class RandomExplorer:
    """Keeps an epsilon for each episode, so that some episodes stray far from a policy and some stay near."""

    def __init__(self, actions: ActionLayout, num_envs: int, *, max_repeat: int = 1) -> None:
        self.exploration = EpsilonGreedy(actions, num_envs=num_envs, max_repeat=max_repeat)
        self.epsilon = np.zeros(num_envs)

    def act(
        self, greedy: np.ndarray, view: View, new_epsilon: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the `greedy` actions with random ones among them.

        An environment whose episode is starting takes its entry of `new_epsilon` [num_envs].
        """
        np.copyto(self.epsilon, new_epsilon, where=view.elapsed == 0)
        return self.exploration.act(greedy, view.legal, self.epsilon, rng)


class ExploringPolicy:
    """A policy with random actions mixed in. If `epsilon` is None, each episode samples it from 0 to 1."""

    def __init__(
        self,
        policy: Policy,
        actions: ActionLayout,
        *,
        num_envs: int,
        epsilon: float | None,
        rng: np.random.Generator,
    ) -> None:
        self._policy, self._num_envs, self._epsilon, self._rng = policy, num_envs, epsilon, rng
        self._explorer = RandomExplorer(actions, num_envs)

    def act(self, view: View) -> np.ndarray:
        """Return the policy's action or a random one, for each environment."""
        if self._epsilon is None:
            new_epsilon = self._rng.random(self._num_envs)
        else:
            new_epsilon = np.full(self._num_envs, self._epsilon)
        return self._explorer.act(self._policy.act(view), view, new_epsilon, self._rng)
