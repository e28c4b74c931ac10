"""Copies of a compiled simulator behind the batched contract."""

import numpy as np

from whyrl.core.actions import ActionLayout
from whyrl.core.records import Step, View
from whyrl.core.state import State, capture, restore, stateful
from whyrl.envs.recipe import Recipe
from whyrl.envs.simulators.starts import draw_start, restart_ended


@stateful
class SimulatorBatch:
    def __init__(self, recipe: Recipe, actions: ActionLayout, copies: int) -> None:
        assert recipe.physics is not None
        self._physics = physics = recipe.physics
        self._actions, self._time_limit = actions, recipe.max_episode_steps
        self._parameters = physics.parameter_values(recipe.args)
        self._start_bounds = physics.start_bounds
        self._legal = np.ones((copies, actions.mask_size), bool)
        self.state = np.zeros((copies, len(physics.start_low)))
        self.elapsed = np.zeros(copies, np.int64)
        self.seeds = np.zeros(copies, np.int64)

    @property
    def copies(self) -> int:
        return len(self.state)

    def reset(self, first_seed: int) -> View:
        self.elapsed[:] = 0
        self.seeds[:] = first_seed + np.arange(self.copies)
        for state, seed in zip(self.state, self.seeds, strict=True):
            draw_start(state, seed, self._start_bounds)
        return View(self._physics.observe(self.state), self._legal)

    def step(self, action: np.ndarray) -> Step:
        physics, state, copies = self._physics, self.state, len(self.state)
        reward, terminated, truncated = np.empty(copies), np.empty(copies, bool), np.empty(copies, bool)
        physics.advance(state, self._actions.leaf_values(action)[0], self._parameters, reward, terminated)
        obs = final_obs = physics.observe(state)
        bounds, limit = self._start_bounds, self._time_limit
        if restart_ended(state, self.elapsed, self.seeds, bounds, limit, terminated, truncated):
            obs = physics.observe(state)
        return Step(obs, self._legal, final_obs, self._legal, reward, terminated, truncated)

    def snapshot(self) -> State:
        return {name: array.copy() for name, array in capture(self).items()}

    def restore(self, snapshot: State) -> None:
        restore(self, snapshot)

    def close(self) -> None:
        pass
