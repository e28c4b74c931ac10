"""One environment as a batch of one, for uses that need its raw observations, raw actions or last frame."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl.core.errors import RunError
from whyrl.core.records import RawObservation, Step, View
from whyrl.core.rules import PlanningState, Rules
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.players.raw_actions import to_env_action

_NO_OBS = np.empty((1, 0))
_FLAGS = {False: np.array([False]), True: np.array([True])}


class SingleEnv:
    """One environment with the `reset` and `step` of a `VecEnv`, except that it never resets itself.

    Its views and steps carry the `raw` observation, and `step` also takes the result of `as_raw_action`.

    Args:
        checked: The environment. The caller closes it.
        actions: How actions are encoded.
        observations: How observations are encoded and stacked. If None, `obs` has no columns.
        rules: What a policy searches with, if it searches.
        outcomes: The keys of each step's `info` to return as `Step.outcomes`.
    """

    num_envs = 1

    def __init__(
        self,
        checked: CheckedEnv,
        actions: ActionLayout,
        observations: ObservationLayout | None = None,
        *,
        rules: Rules | None = None,
        outcomes: Sequence[str] = (),
    ) -> None:
        self.checked = checked
        self.has_ended = False
        self.last_action: Any = None  # as the environment received it
        self._actions, self._layout, self._rules, self._outcomes = actions, observations, rules, outcomes
        self._all_legal = actions.encode_mask(None)[None]
        self._obs, self._raw = _NO_OBS, RawObservation(None)

    def reset(self, first_seed: int) -> View:
        """Start an episode with this seed, and return its first view."""
        observation, self.has_ended = self.checked.reset(first_seed % SEED_LIMIT), False
        if self._layout:
            self._obs = initial_stack(self._encode(self._layout, observation), self._layout.frames)
        self._raw = RawObservation(observation, self.checked.mask, self.checked.position())
        return View(self._obs, self._legal(), raw=self._raw)

    def step(self, action: np.ndarray) -> Step:
        """Take `action` [1, action width], and return what followed."""
        env = self.checked
        self.last_action = to_env_action(action, self._actions)
        observation, reward, terminated, truncated = env.step(self.last_action)
        if not math.isfinite(reward):
            raise RunError(f"At step {env.elapsed} of an episode, the reward is NaN or infinite.")
        self.has_ended = terminated or truncated
        if self._layout:
            self._obs = push_frame(self._obs, self._encode(self._layout, observation))
        self._raw = RawObservation(observation, env.mask, None if self.has_ended else env.position())
        obs, legal, rewards = self._obs, self._legal(), np.array([reward])
        outcomes = np.array([[env.outcome(name) for name in self._outcomes]]) if self._outcomes else None
        return Step(
            obs,
            legal,
            obs,
            legal,
            rewards,
            _FLAGS[terminated],
            _FLAGS[truncated],
            outcomes=outcomes,
            raw=self._raw,
        )

    def planning_state(self, obs: np.ndarray) -> PlanningState | None:
        """Return the current position, or None if there are no rules or they cannot find it."""
        if self._rules is None:
            return None
        positions = self._rules.position_from(*self._raw)
        return None if positions is None else PlanningState(self._rules, positions)

    def _encode(self, layout: ObservationLayout, observation: Any) -> np.ndarray:
        # Encoding can share memory with an array that the environment goes on to change.
        frame = layout.encode_batch([observation]).copy()
        if non_finite := layout.find_non_finite(frame):
            _, name = non_finite
            raise RunError(f"At step {self.checked.elapsed} of an episode, {name} is NaN or infinite.")
        return frame

    def _legal(self) -> np.ndarray:
        if self.checked.mask is None:
            return self._all_legal
        legal = self._actions.encode_mask(self.checked.mask)
        if not self.has_ended and not self._actions.has_legal_action(legal):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        return legal[None]
