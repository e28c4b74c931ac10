"""Which runs can have actors, and how their environments are shared out."""

import math
from collections.abc import Mapping
from typing import Any

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.system.cpu import usable_cores
from whyrl.training.cluster.connection import LOCAL


def default_actors(address: str) -> int:
    """Return the number of actors for a user who gave only an address: one for each spare local core."""
    if address != LOCAL:
        raise InputError("Say how many actors to start on that cluster, with --actors N.")
    return max(1, usable_cores() - 1)


def names_with_actors() -> str:
    """Return the names of the algorithms that can have actors, for a message."""
    return ", ".join(name for name, algorithm in ALGORITHMS.items() if algorithm.actor_role)


def require_actors_apply(settings: Settings, algorithm: Algorithm) -> None:
    """Raise InputError unless the run can be fed by its actors."""
    if algorithm.actor_role is None:
        cause = "is on-policy, so it cannot learn from" if algorithm.on_policy else "cannot have"
        raise InputError(f"{settings.algorithm_label} {cause} actors. These can: {names_with_actors()}.")
    if settings.cost_limit:
        raise InputError("A run with limit_cost measures its cost as it acts, so it cannot have actors.")
    if (settings.actors or 0) > settings.num_envs:
        raise InputError(
            f"Each of {settings.actors} actors needs an environment, but num_envs is {settings.num_envs}."
        )


def with_envs_for_actors(
    settings: Settings, algorithm: Algorithm, user_settings: Mapping[str, Any]
) -> Settings:
    """Return the settings with an environment for each actor, and as many updates for each step as before."""
    if settings.actors is None:
        return settings
    if algorithm.actor_role and "num_envs" not in user_settings:
        factor, key = math.ceil(settings.actors / settings.num_envs), algorithm.actor_role.updates_setting
        scaled = ["num_envs", *([key] if key else [])]
        settings = settings.model_copy(update={key: factor * settings.to_dict()[key] for key in scaled})
    require_actors_apply(settings, algorithm)
    return settings


def envs_of_actors(settings: Settings) -> list[int]:
    """Return the number of environments that each actor steps."""
    assert settings.actors is not None
    return [len(range(index, settings.num_envs, settings.actors)) for index in range(settings.actors)]
