"""A compiled simulator as a Gymnasium environment, for checks and videos, and its factory."""

import math
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.arguments import require_known_arguments
from whyrl.envs.factory import EnvFactory
from whyrl.envs.simulators.initial_states import sample_initial_state
from whyrl.envs.simulators.physics import Physics
from whyrl.envs.simulators.vec_env import SimulatorVecEnv


class SimulatorEnv(gymnasium.Env):
    """One instance of a compiled simulator. A seed gives the same episode as in `SimulatorVecEnv`."""

    def __init__(self, physics: Physics, **parameters: float) -> None:
        self.physics = physics
        self.observation_space, self.action_space = physics.observation_space, physics.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": physics.frames_per_second}
        self.render_mode = "rgb_array"
        self.state = np.zeros((1, len(physics.start_low)))
        self._parameters = physics.parameter_values(parameters)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode from the initial state of `seed`."""
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        sample_initial_state(self.state[0], seed, self.physics.start_bounds)
        return self.physics.observe(self.state)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Take one step. The caller enforces the time limit."""
        reward, terminated = np.empty(1), np.empty(1, bool)
        values = np.array(action, self.action_space.dtype).reshape(1, -1)
        self.physics.advance(self.state, values, self._parameters, reward, terminated)
        return self.physics.observe(self.state)[0], float(reward[0]), bool(terminated[0]), False, {}

    def render(self) -> Any:
        """Return a picture of the current state, [height, width, 3] uint8."""
        return self.physics.draw(self.state[0])


def simulator_factory(
    name: str, physics: Physics, args: dict[str, Any], max_episode_steps: int | None
) -> EnvFactory:
    """Return the factory of a compiled simulator, or raise InputError for a bad argument."""
    require_known_arguments(name, args, [*physics.parameters, "max_episode_steps"])
    for key, value in args.items():
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"The argument {key} of {name} should be a number, not {short_repr(value)}.")
    parameters = dict(args)
    limit = int(parameters.pop("max_episode_steps", max_episode_steps or physics.time_limit))
    if not 1 <= limit <= 10**12:
        raise InputError(f"max_episode_steps should be between 1 and 1e12, not {limit}.")
    constructor, vectorize = partial(SimulatorEnv, physics), partial(SimulatorVecEnv, physics)
    return EnvFactory(name, constructor, parameters, limit, vectorize=vectorize, is_compiled=True)
