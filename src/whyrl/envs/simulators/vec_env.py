"""`SimulatorVecEnv`: a batch of instances of a compiled simulator."""

import numpy as np

from whyrl.core.records import Step, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import State, capture, restore, stateful
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.simulators.initial_states import autoreset, sample_initial_state
from whyrl.envs.simulators.physics import Physics


@stateful("state", "elapsed", "seeds")
class SimulatorVecEnv:
    """A `VecEnv` whose states are rows of one array, all stepped by one Numba call."""

    def __init__(
        self, physics: Physics, env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions
    ) -> None:
        actions, num_envs = env_spaces.actions, options.num_envs
        self._physics = physics
        self._actions, self._time_limit = actions, env_factory.max_episode_steps
        self._parameters = physics.parameter_values(env_factory.args)
        self._start_bounds = physics.start_bounds
        self._legal = np.ones((num_envs, actions.mask_size), bool)
        self.state = np.zeros((num_envs, len(physics.start_low)))  # [num_envs, state size]
        self.elapsed = np.zeros(num_envs, np.int64)
        self.seeds = np.zeros(num_envs, np.int64)  # of the episodes in progress

    @property
    def num_envs(self) -> int:
        """The number of environments."""
        return len(self.state)

    def reset(self, first_seed: int) -> View:
        """Start a new episode in every environment, with consecutive seeds from `first_seed`."""
        self.elapsed[:] = 0
        self.seeds[:] = first_seed + np.arange(self.num_envs)
        for state, seed in zip(self.state, self.seeds, strict=True):
            sample_initial_state(state, seed, self._start_bounds)
        return View(self._physics.observe(self.state), self._legal)

    def step(self, action: np.ndarray) -> Step:
        """Step every environment, and reset those whose episode ends."""
        physics, state, num_envs = self._physics, self.state, len(self.state)
        reward, terminated, truncated = np.empty(num_envs), np.empty(num_envs, bool), np.empty(num_envs, bool)
        physics.advance(state, self._actions.leaf_values(action)[0], self._parameters, reward, terminated)
        obs = final_obs = physics.observe(state)
        bounds, limit = self._start_bounds, self._time_limit
        if autoreset(state, self.elapsed, self.seeds, bounds, limit, terminated, truncated):
            obs = physics.observe(state)
        return Step(obs, self._legal, final_obs, self._legal, reward, terminated, truncated)

    def snapshot(self) -> State:
        """Return a copy of the states, step counts and seeds."""
        return {name: array.copy() for name, array in capture(self).items()}

    def restore(self, snapshot: State) -> None:
        """Put every environment back to a snapshot, exactly."""
        restore(self, snapshot)

    def close(self) -> None:
        """Do nothing, since a simulator holds no resources."""
