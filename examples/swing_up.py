"""A mediocre controller for Pendulum, for an agent to start from.

whyrl train sac pendulum --demonstrations examples/swing_up.py:controller
"""

import numpy as np


def controller(observation: np.ndarray) -> list[float]:
    """Return a torque that pumps energy into the pendulum, with only half of the motor's strength."""
    cos, sin, speed = observation
    if cos > 0.8:  # Near the top, balance.
        return [np.clip(-8 * np.arctan2(sin, cos) - speed, -2, 2)]
    energy = speed**2 / 30 + cos - 1  # 0 when it would just reach the top
    return [np.clip(0.1 - 2 * energy * speed, -1, 1)]
