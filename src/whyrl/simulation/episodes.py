"""The plan of one real episode, and the record of how it went."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.envs.gym.checked_env import CheckedEnv


class EnvCopy(NamedTuple):
    """A deep copy of an environment in the middle of an episode, and the observation that it had given."""

    env: CheckedEnv
    obs: np.ndarray  # [observation size]


class Script(NamedTuple):
    """How to play one episode: its noise, the actions that are forced on it, and what else is done to it."""

    seed: int  # for `reset`
    actions: Sequence[Any] = ()  # members of the action space. The player takes over after them.
    step_seeds: Mapping[int, int] = {}  # step -> a new seed for the environment's generators before it
    start: int = 0  # the first step that is recorded
    max_steps: int = ENDLESS_EPISODE_STEPS  # from `start` on
    expected: np.ndarray | None = None  # [steps, frame size]: it is abandoned if it shows other frames
    env_copy: EnvCopy | None = None  # where to begin, in place of a reset
    copied_steps: Collection[int] = ()  # the steps before which the environment is copied
    interventions: Mapping[int, Callable[[CheckedEnv], None]] = {}  # step -> what to do before it
    first_frame: np.ndarray | None = None  # replaces what `reset` showed, after an intervention at step 0
    env_args: Mapping[str, Any] = {}  # arguments of the constructor that differ from the usual ones
    sensor_noise: Callable[[np.ndarray], np.ndarray] | None = None  # from a frame to what the player sees
    action_delay: int = 0  # the steps by which each action is late
    watches_noise: bool = False  # whether to find out if the environment draws random numbers


class Trace(NamedTuple):
    """The steps of one episode from its script's `start` on."""

    script: Script
    obs: np.ndarray  # [steps + 1, observation size], or only the first and the last if they are not recorded
    legal: np.ndarray  # [steps + 1, mask size] bool, likewise
    actions: list[Any]  # members of the action space
    rewards: np.ndarray  # [steps]
    info: dict[str, np.ndarray]  # key -> [steps], with NaN where a step did not have the key
    terminated: bool = False
    truncated: bool = False  # by the environment or its time limit. If neither holds, the script stopped it.
    used_noise: bool = False  # with `watches_noise`: whether a generator was used after the last reseeding
    copies: Mapping[int, EnvCopy] = {}

    @property
    def length(self) -> int:
        """The number of steps."""
        return len(self.rewards)

    @property
    def has_ended(self) -> bool:
        """Whether the episode is over, and was not stopped while it would have continued."""
        return self.terminated or self.truncated

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return float(self.rewards.sum())

    def equals(self, other: "Trace") -> bool:
        """Return whether two episodes showed the same observations and paid the same rewards."""
        return np.array_equal(self.rewards, other.rewards) and np.array_equal(self.obs, other.obs)

    def discounted_return(self, gamma: float) -> float:
        """Return the sum of the rewards, discounted from the first recorded step."""
        return float(gamma ** np.arange(self.length) @ self.rewards)
