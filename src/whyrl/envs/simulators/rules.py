"""A compiled simulator as rules to plan with, for itself or for its twin in Gymnasium."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl.core.actions import ActionLayout
from whyrl.core.protocols import Environment
from whyrl.core.records import Step, View
from whyrl.core.rules import Rules, Sight, Situation
from whyrl.core.state import State
from whyrl.envs.recipe import Recipe
from whyrl.envs.simulators.starts import draw_start


class SimulatorRules(Rules):
    """A position is the simulator's state, and then 1 if the episode is over."""

    players = 1

    def __init__(self, recipe: Recipe, actions: ActionLayout) -> None:
        assert recipe.physics is not None
        assert recipe.max_episode_steps is not None
        self._physics, self._actions, self.move_limit = recipe.physics, actions, recipe.max_episode_steps
        self._parameters = recipe.physics.parameter_values(recipe.args)

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        state = np.empty((len(seeds), len(self._physics.start_low)))
        for row, seed in zip(state, seeds, strict=True):
            draw_start(row, seed, self._physics.start_bounds)
        return _positions(state, False)

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state, reward, terminated = (
            positions[:, :-1].copy(),
            np.empty(len(action)),
            np.empty(len(action), bool),
        )
        values = self._actions.leaf_values(action[:, None])[0]
        self._physics.advance(state, values, self._parameters, reward, terminated)
        return _positions(state, terminated), reward

    def see(self, positions: np.ndarray) -> Sight:
        legal = (positions[:, -1:] == 0).repeat(self._actions.mask_size, 1)
        return Sight(self._physics.observe(positions[:, :-1].copy()), legal, np.zeros(len(legal), np.int8))

    def locate(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray:
        """It takes a batch of observations too."""
        return _positions(self._physics.recover(np.array(observation, np.float64, ndmin=2)), False)


def _positions(state: np.ndarray, over: np.ndarray | bool) -> np.ndarray:
    positions = np.empty((len(state), state.shape[1] + 1))
    positions[:, :-1], positions[:, -1] = state, over
    return positions


class Located:
    """An environment whose observations are enough to tell its positions."""

    def __init__(self, env: Environment, rules: Rules) -> None:
        self.copies, self._env, self._rules = env.copies, env, rules

    def situation(self, obs: np.ndarray) -> Situation:
        positions = self._rules.locate(obs)
        assert positions is not None
        return Situation(self._rules, positions)

    def reset(self, first_seed: int) -> View:
        return self._env.reset(first_seed)

    def step(self, action: np.ndarray) -> Step:
        return self._env.step(action)

    def snapshot(self) -> State:
        return self._env.snapshot()

    def restore(self, snapshot: State) -> View | None:
        return self._env.restore(snapshot)

    def close(self) -> None:
        self._env.close()
