"""A compiled simulator as the rules of a search, in that simulator or in its Gymnasium counterpart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whyrl.core.protocols import VecEnv
from whyrl.core.records import Step, View
from whyrl.core.rules import ObservedPositions, PlanningState, Rules
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import State
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.simulators.initial_states import sample_initial_state
from whyrl.envs.simulators.physics import Physics


class SimulatorRules(Rules):
    """The `Rules` of a compiled simulator. A position is its state, followed by 1 if the episode is over."""

    players = 1

    def __init__(self, physics: Physics, simulator: EnvFactory, actions: ActionLayout) -> None:
        assert simulator.max_episode_steps is not None
        self.move_limit = simulator.max_episode_steps
        self._physics, self._actions = physics, actions
        self._parameters = physics.parameter_values(simulator.args)

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        """Return the initial position for each seed."""
        state = np.empty((len(seeds), len(self._physics.start_low)))
        for row, seed in zip(state, seeds, strict=True):
            sample_initial_state(row, seed, self._physics.start_bounds)
        return _positions(state, terminated=False)

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after one step of the simulator, and the rewards."""
        state = positions[:, :-1].copy()
        reward, terminated = np.empty(len(action)), np.empty(len(action), bool)
        env_action = self._actions.leaf_values(action[:, None])[0]
        self._physics.advance(state, env_action, self._parameters, reward, terminated)
        return _positions(state, terminated), reward

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        """Return the observations. Every action is legal until the episode is over."""
        legal = (positions[:, -1:] == 0).repeat(self._actions.mask_size, 1)
        observation = self._physics.observe(positions[:, :-1].copy())
        return ObservedPositions(observation, legal, np.zeros(len(legal), np.int8))

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray:
        """Return the positions that one observation, or a batch of them, shows."""
        state = self._physics.recover(np.array(observation, np.float64, ndmin=2))
        return _positions(state, terminated=False)


def _positions(state: np.ndarray, terminated: np.ndarray | bool) -> np.ndarray:
    positions = np.empty((len(state), state.shape[1] + 1))
    positions[:, :-1], positions[:, -1] = state, terminated
    return positions


def with_simulator_rules(env_factory: EnvFactory, rules: SimulatorRules) -> EnvFactory:
    """Return a factory whose environments step as before, and let a search look ahead with `rules`."""

    def vectorize(factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> VecEnv:
        # Workers receive the factory, and would compile the simulator again if it held the rules.
        plain = replace(factory, vectorize=env_factory.vectorize, planning_rules=None)
        return _VecEnvWithRules(plain.vectorize(plain, env_spaces, options), rules)

    return replace(env_factory, vectorize=vectorize, planning_rules=rules)


class _VecEnvWithRules:
    """Wraps a `VecEnv` to add `planning_state`, which recovers the positions from the observations."""

    def __init__(self, env: VecEnv, rules: SimulatorRules) -> None:
        self.num_envs, self._env, self._rules = env.num_envs, env, rules

    def planning_state(self, obs: np.ndarray) -> PlanningState:
        return PlanningState(self._rules, self._rules.position_from(obs))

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
