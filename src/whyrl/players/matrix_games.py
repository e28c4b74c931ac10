"""Policies for one side of a repeated matrix game, whose observation is the previous pair of throws."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import action_space, last_throws
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.players.user_function import UserFunction


class RandomThrowPolicy:
    """Throws uniformly at random, which is the Nash equilibrium of Rock-Paper-Scissors."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._rng = np.random.default_rng(seeds)

    def act(self, view: View) -> np.ndarray:
        """Return a random throw for each match."""
        num_matches, num_actions = view.legal.shape
        return self._rng.integers(num_actions, size=(num_matches, 1))


class ThrowFunctionPolicy:
    """The user's function as a policy for one match. The function may remember the earlier throws itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = UserFunction(function, action_space())

    def act(self, view: View) -> np.ndarray:
        """Return the function's throw, given its own last throw and then its opponent's."""
        return np.asarray(self._function(last_throws(view.obs[0])), np.int64).reshape(1, 1)


class FrameStackPolicy:
    """Stacks the last `frames` observations for a learned policy. All its matches must start together."""

    def __init__(self, policy: Policy, frames: int) -> None:
        self._policy, self._frames = policy, frames
        self._stack = np.empty(0)

    def act(self, view: View) -> np.ndarray:
        """Return the learned policy's throw in each match."""
        view = self._stacked(view)
        self._stack = view.obs
        return self._policy.act(view)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return what the learned policy reports about one match, leaving the stack as it is."""
        return inspect_policy(self._policy, self._stacked(view))

    def _stacked(self, view: View) -> View:
        assert view.elapsed is not None
        if view.elapsed[0] == 0:
            return view._replace(obs=initial_stack(view.obs, self._frames))
        return view._replace(obs=push_frame(self._stack, view.obs))


def learned_throw_policy(fork: Callable[[int], Policy], frames: int, seeds: Sequence[int]) -> Policy:
    """Return a learned policy, made by `fork` from a seed, that plays one match for each of `seeds`."""
    return FrameStackPolicy(fork(derive_seed(seeds[0], "throws")), frames)
