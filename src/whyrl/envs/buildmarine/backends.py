"""Chooses between whyrl's simulator of Build Marines and StarCraft II itself."""

from typing import Any

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.buildmarine.macros import MAX_EPISODE_STEPS
from whyrl.envs.buildmarine.simulator import PHYSICS
from whyrl.envs.buildmarine.starcraft import StarCraftEnv
from whyrl.envs.factory import EnvFactory
from whyrl.envs.simulators.env import simulator_factory
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of the simulator, or of the real game if `backend=sc2`."""
    backend_args = {key: value for key, value in args.items() if key != "backend"}
    backend = str(args.get("backend", "simulator")).lower()
    if backend == "sc2":
        limit = max_episode_steps or MAX_EPISODE_STEPS
        # Each instance is a whole StarCraft II.
        return EnvFactory(name, StarCraftEnv, backend_args, limit, vectorize=vectorize_gym_env, max_envs=1)
    if backend != "simulator":
        raise InputError(f"The backend of {name} is simulator or sc2, not {short_repr(args['backend'])}.")
    return simulator_factory(name, PHYSICS, backend_args, max_episode_steps)
