"""The goals inside an observation that has Gymnasium-Robotics' keys `achieved_goal` and `desired_goal`."""

from typing import Any

import numpy as np

from whyrl.core.spaces.observations import ObservationLayout, VectorPart

GOAL_KEYS = ("achieved_goal", "desired_goal")


class GoalLayout:
    """Reads and replaces the goals in flat observations. A goal is a row of the entries that encode it."""

    def __init__(self, layout: ObservationLayout) -> None:
        self._layout = layout
        self._achieved, self._desired = _goal_parts(layout)

    def achieved(self, obs: np.ndarray) -> np.ndarray:
        """Return the achieved goals [batch, goal size] in the newest frame of `obs` [batch, size]."""
        return self._layout.frame_vectors(obs)[:, -1, self._achieved.entries]

    def desired(self, obs: np.ndarray) -> np.ndarray:
        """Return the desired goals [batch, goal size] in the newest frame of `obs` [batch, size]."""
        return self._layout.frame_vectors(obs)[:, -1, self._desired.entries]

    def with_desired(self, obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Return a copy of `obs` [batch, size] in which every frame has `goal` as its desired goal."""
        obs = obs.copy()
        self._layout.frame_vectors(obs)[:, :, self._desired.entries] = goal[:, None]
        return obs

    def decode(self, goal: np.ndarray) -> np.ndarray:
        """Return goals [batch, goal size] in the environment's own shape and type, [batch, *shape]."""
        return self._desired.decode(goal)


def has_goal_keys(layout: ObservationLayout) -> bool:
    """Return whether observations hold an achieved and a desired goal, as vectors of the same form."""
    forms = [_form(part) for part in _goal_parts(layout)]
    return len(forms) == len(GOAL_KEYS) and forms[0] == forms[1]


def _goal_parts(layout: ObservationLayout) -> list[VectorPart]:
    parts = [part for part in layout.parts if not part.leaf.convert]
    return [part for key in GOAL_KEYS for part in parts if part.leaf.path == (key,)]


def _form(part: VectorPart) -> tuple[Any, ...]:
    groups = part.one_hot and (part.one_hot.starts.tolist(), part.one_hot.sizes.tolist())
    return part.leaf.space.shape, groups
