"""What an environment does under random actions, and the choices of settings that follow from that."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

SLOW_STEP_SECONDS = 1e-3  # about one gradient step, and ten round trips to a worker
_SPARSE_SIGNAL_RATE = 0.01
_MIN_STEPS_TO_JUDGE = 100
_SHORT_EPISODE_STEPS = 100  # the horizon of gamma=0.99


@dataclass(frozen=True)
class EnvProfile:
    """What a short probe of an environment found. It has no name, so that no rule can depend on one.

    Attributes:
        step_seconds: The time of one step. It is the same in every run on one machine.
        steps: The number of steps that were taken.
        time_limit: The step at which episodes are truncated, if that is declared or was seen.
        episode_length: The mean length of the episodes that ended, or None if none did.
        fixed_length: The length of every episode, if several ended and all were equally long.
        terminates: Whether any episode ended in a terminal state.
        punishes_ending: Whether terminal steps had a penalty far larger than the other steps' rewards.
        signal_rate: The fraction of the steps whose reward said something about the state.
        reward_range: The lowest and the highest reward.
        has_masks: Whether any action was masked.
        obs: The observations [steps, frame size], as flat rows.
        test_randomness: Plays further episodes to find `is_stochastic`.
    """

    step_seconds: float
    steps: int
    time_limit: int | None
    episode_length: float | None
    fixed_length: int | None
    terminates: bool
    punishes_ending: bool
    signal_rate: float
    reward_range: tuple[float, float]
    has_masks: bool
    obs: np.ndarray
    test_randomness: Callable[[], bool] = lambda: False

    @property
    def is_stochastic(self) -> bool:
        """Whether the same state and action can lead to different observations. This takes more steps."""
        return self.test_randomness()

    @property
    def is_slow(self) -> bool:
        """Whether a step costs more than a gradient step, so that experience is worth reusing more."""
        return self.step_seconds >= SLOW_STEP_SECONDS

    @property
    def is_sparse(self) -> bool:
        """Whether random actions are known to meet an informative reward only rarely."""
        return self.steps >= _MIN_STEPS_TO_JUDGE and self.signal_rate < _SPARSE_SIGNAL_RATE

    @property
    def has_short_episodes(self) -> bool:
        """Whether every episode is known to end within the horizon of the usual discount."""
        longest = self.fixed_length or self.time_limit
        return longest is not None and longest <= _SHORT_EPISODE_STEPS

    def describe_speed(self) -> str:
        """Return a clause such as "a step takes 0.2 ms"."""
        return f"a step takes {float(f'{1000 * self.step_seconds:.2g}'):g} ms"


class Choice(NamedTuple):
    """Some settings that were chosen for an environment, and why."""

    settings: dict[str, Any]
    reason: str  # completes "because ..."
    unless: tuple[str, ...] = ()  # It gives way if the user sets one of these, as it does to one of its own.

    def gives_way_to(self, user_settings: Mapping[str, Any]) -> bool:
        """Return whether the user has set one of these settings. The others may not suit that value."""
        return not user_settings.keys().isdisjoint([*self.settings, *self.unless])

    def describe(self) -> str:
        """Return a line such as "gamma=0.99, because ..."."""
        assignments = (
            f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in self.settings.items()
        )
        return f"{', '.join(assignments)}, because {self.reason}".replace('"', "")
