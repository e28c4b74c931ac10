"""`Physics`: what defines a compiled simulator. Episodes, time limits and batching are shared by all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyrl.core.variables import Variables


def advance_signature(action_type: str) -> str:
    """Return the Numba signature of `advance(state, action, parameters, reward, terminated)`.

    It steps `state` [num_envs, state size] in place, and fills `reward` and `terminated` [num_envs].
    """
    return f"void(float64[:, ::1], {action_type}[:, :], float64[::1], float64[::1], boolean[::1])"


def observe_state(state: np.ndarray) -> np.ndarray:
    """Return the state itself as the observation, for a simulator that is fully observed."""
    return state.astype(np.float32)


def recover_state(obs: np.ndarray) -> np.ndarray:
    """Return the observation itself as the state: the inverse of `observe_state`."""
    return obs


@dataclass(frozen=True)
class Physics:
    """The spaces, constants and kernels of one compiled simulator."""

    variables: Variables  # Its reward terms and termination rule hold for the default parameters.
    observation_space: Any
    action_space: Any
    parameters: dict[str, float]  # constructor arguments and their defaults, in the kernel's order
    start_low: tuple[float, ...]  # An episode's initial state is uniform between these two.
    start_high: tuple[float, ...]
    time_limit: int
    frames_per_second: int
    advance: Callable[..., None]  # see `advance_signature`
    observe: Callable[[np.ndarray], np.ndarray]  # states [num_envs, size] -> new float32 observations
    recover: Callable[[np.ndarray], np.ndarray]  # the inverse of `observe`
    draw: Callable[[np.ndarray], np.ndarray]  # one state -> [height, width, 3] uint8

    @property
    def start_bounds(self) -> np.ndarray:
        """The lower and upper bounds of the initial state, [2, state size]."""
        return np.array([self.start_low, self.start_high], np.float64)

    def parameter_values(self, overrides: dict[str, float]) -> np.ndarray:
        """Return the `parameters` array for `advance`: the defaults, with `overrides` applied."""
        return np.array(list((self.parameters | overrides).values()), np.float64)
