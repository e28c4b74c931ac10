"""The units and endings of the built-in environments, in the form that a user gives for others."""

from typing import Any

from whyrl.catalog.environments import built_in_name
from whyrl.config.names import Names

_LANDER = {
    "units": {"angle": "rad"},
    "endings": {"it crashes": "crash", "it lands": "rest"},
    "success": "it lands",
}
_NAMES: dict[str | None, dict[str, Any]] = {
    "cartpole": {
        "units": {"position": "m", "velocity": "m/s", "angle": "rad", "angle_velocity": "rad/s"},
        "endings": {
            "the pole falls": "abs(angle) > 0.209439",
            "the cart leaves the track": "terminated",
            "the pole stays up": "truncated",
        },
        "success": "the pole stays up",
    },
    "mountaincar": {"endings": {"it reaches the flag": "terminated"}, "success": "it reaches the flag"},
    "acrobot": {
        "units": {"shoulder_velocity": "rad/s", "elbow_velocity": "rad/s"},
        "endings": {"it swings over the line": "terminated"},
        "success": "it swings over the line",
    },
    "pendulum": {"units": {"angular_velocity": "rad/s"}},
    "lunarlander": _LANDER,
    "lunarlander-continuous": _LANDER,
}


def built_in_names(env: str) -> Names:
    """Return the names that whyrl has for an environment. They are empty for most."""
    return Names.parse(_NAMES.get(built_in_name(env), {}))
