"""`Rules` for an environment with `snapshot()` and `restore(snapshot)`, so that a search can run in it."""

import contextlib
import copy
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.games.python_game import PositionHooks, PythonGame
from whyrl.envs.games.vec_env import vectorize_rules
from whyrl.envs.gym.adapters import OldGymAdapter
from whyrl.envs.gym.attributes import reachable_values
from whyrl.envs.gym.checked_env import NO_LEGAL_ACTION, CheckedEnv
from whyrl.envs.gym.wrappers import is_passive_wrapper, without_wrappers, wrapper_chain

_TRIAL_STEPS = 60
_TRIAL_EPISODES = 16
# A first snapshot may hold two random numbers for each entry of the observation, and this many more.
_SPARE_NUMBERS = 4


class SnapshotPosition(NamedTuple):
    """A snapshot of the environment, with what the environment returned on reaching it."""

    snapshot: Any
    observation: Any
    mask: Any
    terminated: bool = False
    truncated: bool = False


class _SnapshotGame:
    """The environment as a one-player Python game. One instance is restored before each step.

    A snapshot holds the state of the random generators, and so the future. With `fresh_noise`, which is for a
    search, the generators are reseeded before each step.
    """

    players = 1

    def __init__(self, env: CheckedEnv, env_spaces: Spaces, move_limit: int, *, fresh_noise: bool) -> None:
        self._env, self._actions, self._fresh_noise = env, env_spaces.actions, fresh_noise
        self.action_count, self.move_limit = env_spaces.actions.mask_size, move_limit

    def start(self, seed: int) -> SnapshotPosition:
        return self._position(self._env.reset(seed))

    def legal_actions(self, position: SnapshotPosition) -> list[int]:
        if position.terminated:
            return []
        actions = np.flatnonzero(self._actions.encode_mask(position.mask)).tolist()
        if not (actions or position.truncated):
            raise RunError(NO_LEGAL_ACTION)
        return actions

    def play(self, position: SnapshotPosition, action: int) -> tuple[SnapshotPosition, float]:
        self._env.restore(position.snapshot)
        if self._fresh_noise:  # All actions from a position get the same noise, to compare them fairly.
            self._env.reseed(self._env.draw_seed())
        env_action = self._actions.decode(np.array([[action]]))[0]
        observation, reward, terminated, truncated = self._env.step(env_action)
        return self._position(observation, terminated, truncated), reward

    def observe(self, position: SnapshotPosition) -> Any:
        return position.observation

    def _position(
        self, observation: Any, terminated: bool = False, truncated: bool = False
    ) -> SnapshotPosition:
        observation, mask = copy.deepcopy((observation, self._env.mask))
        return SnapshotPosition(self._env.snapshot(), observation, mask, terminated, truncated)


def with_snapshot_rules(env_factory: EnvFactory, env_spaces: Spaces) -> EnvFactory:
    """Return a factory that plays episodes by restoring snapshots, and searches with fresh noise."""
    env = CheckedEnv(env_factory)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(env.close)
        if not env.supports_snapshots:
            raise InputError(
                f"A search needs to restore earlier states, and {env_factory.name} cannot. Give it "
                "snapshot() and restore(snapshot) methods, or use an algorithm without search, such as ppo."
            )
        limits = [layer._max_episode_steps for layer in wrapper_chain(env.env) if _is_time_limit(layer)]
        if isinstance(env.env, OldGymAdapter):
            limits.append(env.env.time_limit)
        limit = min(filter(None, [env_factory.max_episode_steps, *limits]), default=None)
        # These wrappers are no part of a snapshot, and would take every step of a search for a real one.
        env.set_env(
            without_wrappers(env.env, lambda layer: is_passive_wrapper(layer) or _is_time_limit(layer))
        )
        _require_exact_restore(env, env_spaces)
        problem = _hidden_randomness_problem(env, env_spaces) if env_factory.is_custom else None
        on_failure.pop_all()

    def make_rules(*, fresh_noise: bool) -> PythonGame:
        game = _SnapshotGame(env, env_spaces, limit or ENDLESS_EPISODE_STEPS, fresh_noise=fresh_noise)
        hooks = PositionHooks(from_native=SnapshotPosition, is_truncated=lambda position: position.truncated)
        return PythonGame(
            game, env_factory.name, observation_space=env_spaces.observations.space, hooks=hooks
        )

    rules, planning_rules = make_rules(fresh_noise=False), make_rules(fresh_noise=True)
    weakref.finalize(planning_rules, env.close)
    env_factory = replace(
        env_factory,
        vectorize=vectorize_rules,
        rules=rules,
        planning_rules=planning_rules,
        max_episode_steps=limit,
    )
    return env_factory.with_problem(problem) if problem else env_factory


def _is_time_limit(layer: Any) -> bool:
    return type(layer).__name__ == "TimeLimit" and hasattr(layer, "_max_episode_steps")


class _Outcome(NamedTuple):
    """The result of a step, in a form that `==` can compare."""

    observation: bytes
    reward: float
    terminated: bool
    truncated: bool


def _encoded_step(env: CheckedEnv, env_spaces: Spaces, action: Any) -> _Outcome:
    observation, reward, terminated, truncated = env.step(action)
    encoded = env_spaces.observations.encode_batch([observation]).tobytes()
    return _Outcome(encoded, reward, terminated, truncated)


def _require_exact_restore(env: CheckedEnv, env_spaces: Spaces) -> None:
    """Play an episode, repeat each step from its snapshot in reverse order, and raise if any differs."""
    rng, steps = np.random.default_rng(0), []
    env.reset(0)
    for _ in range(_TRIAL_STEPS):
        action, snapshot = random_raw_action(env_spaces.actions, env.mask, rng), env.snapshot()
        env.restore(snapshot)
        outcome = _encoded_step(env, env_spaces, action)
        steps.append((snapshot, action, outcome))
        if outcome.terminated or outcome.truncated:
            break
    for snapshot, action, outcome in reversed(steps):
        env.restore(snapshot)
        if _encoded_step(env, env_spaces, action) != outcome:
            raise InputError(
                "After restore(), the same action led somewhere else. snapshot() should copy everything that "
                "step() reads or changes: the state of any random generator, and that of any wrapper."
            )


def _hidden_randomness_problem(env: CheckedEnv, env_spaces: Spaces) -> str | None:
    """Return a problem if a snapshot holds randomness that is not observed, as a shuffled deck would.

    The trial episodes get the same actions and, after their reset, the same noise. Two that have the same
    observation at some step should then have the same outcome.
    """
    outcomes: dict[tuple, _Outcome] = {}
    first_snapshots, first_observations, is_hidden = [], [], False
    for seed in range(_TRIAL_EPISODES):
        rng = np.random.default_rng(0)
        row = env_spaces.observations.encode_batch([env.reset(seed)])[0]
        first_snapshots.append(_floats_in(env.snapshot()))
        first_observations.append(row)
        observation = row.tobytes()
        for step in range(_TRIAL_STEPS):
            env.reseed(step)
            action = random_raw_action(env_spaces.actions, env.mask, rng)
            outcome = _encoded_step(env, env_spaces, action)
            is_hidden |= outcomes.setdefault((step, observation, repr(action)), outcome) != outcome
            observation = outcome.observation
            if is_hidden or outcome.terminated or outcome.truncated:
                break
    # Continuous observations never repeat. There, the sign is that far more numbers vary between the first
    # snapshots than between the first observations.
    shortest = min(map(len, first_snapshots))
    num_varying = np.count_nonzero(np.ptp([start[:shortest] for start in first_snapshots], axis=0))
    num_observed = np.count_nonzero(np.ptp(first_observations, axis=0))
    if is_hidden or num_varying > 2 * num_observed + _SPARE_NUMBERS:
        return (
            "A snapshot of this environment holds randomness that the observation does not show, so a search "
            "would see the future and its score would cheat. Draw each random number from self.np_random in "
            "the step that reveals it, or use an algorithm that needs no snapshots, such as muzero or ppo."
        )
    return None


def _floats_in(snapshot: Any) -> np.ndarray:
    """Return the floating-point numbers in a snapshot. A generator's state has none."""
    arrays = [
        np.ravel(value)
        for value in reachable_values(snapshot)
        if isinstance(value, float | np.floating | np.ndarray)
    ]
    return np.concatenate([np.empty(0), *(values for values in arrays if values.dtype.kind == "f")])
