"""A compiled simulator as rules to plan with, for itself or for its twin in Gymnasium."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl.core.protocols import VecEnv
from whyrl.core.records import Step, View
from whyrl.core.rules import ObservedPositions, PlanningState, Rules
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.state import State
from whyrl.envs.factory import EnvFactory
from whyrl.envs.simulators.initial_states import sample_initial_state


class SimulatorRules(Rules):
    """A position is the simulator's state, and then 1 if the episode is over."""

    players = 1

    def __init__(self, env_factory: EnvFactory, actions: ActionLayout) -> None:
        assert env_factory.physics is not None
        assert env_factory.max_episode_steps is not None
        self._physics, self._actions, self.move_limit = (
            env_factory.physics,
            actions,
            env_factory.max_episode_steps,
        )
        self._parameters = env_factory.physics.parameter_values(env_factory.args)

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        state = np.empty((len(seeds), len(self._physics.start_low)))
        for row, seed in zip(state, seeds, strict=True):
            sample_initial_state(row, seed, self._physics.start_bounds)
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

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        legal = (positions[:, -1:] == 0).repeat(self._actions.mask_size, 1)
        return ObservedPositions(
            self._physics.observe(positions[:, :-1].copy()), legal, np.zeros(len(legal), np.int8)
        )

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray:
        """It takes a batch of observations too."""
        return _positions(self._physics.recover(np.array(observation, np.float64, ndmin=2)), False)


def _positions(state: np.ndarray, over: np.ndarray | bool) -> np.ndarray:
    positions = np.empty((len(state), state.shape[1] + 1))
    positions[:, :-1], positions[:, -1] = state, over
    return positions


class Located:
    """An environment whose observations are enough to tell its positions."""

    def __init__(self, env: VecEnv, rules: Rules) -> None:
        self.num_envs, self._env, self._rules = env.num_envs, env, rules

    def planning_state(self, obs: np.ndarray) -> PlanningState:
        positions = self._rules.position_from(obs)
        assert positions is not None
        return PlanningState(self._rules, positions)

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
