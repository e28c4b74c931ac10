"""What defines a compiled simulator. Episodes, time limits and batching are the same for all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyrl.core.variables import Variables


def advance_signature(action_type: str) -> str:
    """(state, action, parameters, reward, terminated): moves `state` and fills the last two in place."""
    return f"void(float64[:, ::1], {action_type}[:, :], float64[::1], float64[::1], boolean[::1])"


def observe_state(state: np.ndarray) -> np.ndarray:
    return state.astype(np.float32)


def recover_state(obs: np.ndarray) -> np.ndarray:
    return obs


@dataclass(frozen=True)
class Physics:
    variables: Variables  # Its rules hold for the default parameters.
    observation_space: Any
    action_space: Any
    parameters: dict[str, float]  # constructor arguments and their defaults, in the kernel's order
    start_low: tuple[float, ...]  # An episode's first state is uniform between these two.
    start_high: tuple[float, ...]
    time_limit: int
    frames_per_second: int
    advance: Callable[..., None]
    observe: Callable[[np.ndarray], np.ndarray]  # state [copies, size] -> a new float32 array
    recover: Callable[[np.ndarray], np.ndarray]  # the inverse of `observe`
    draw: Callable[[np.ndarray], np.ndarray]  # one state -> [height, width, 3] uint8

    @property
    def start_bounds(self) -> np.ndarray:
        return np.array([self.start_low, self.start_high], np.float64)

    def parameter_values(self, given: dict[str, float]) -> np.ndarray:
        return np.array(list((self.parameters | given).values()), np.float64)
