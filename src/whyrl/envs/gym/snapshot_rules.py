"""An environment with `snapshot()` and `restore(snapshot)` methods, as a game of one player."""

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
from whyrl.envs.games.python_game import PythonGame
from whyrl.envs.games.vec_env import vectorize_rules
from whyrl.envs.gym.adapters import OldGymAdapter
from whyrl.envs.gym.attributes import reachable_values
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.wrappers import is_passive_wrapper, without_wrappers, wrapper_chain

_TRIAL_STEPS = 60
_TRIAL_EPISODES = 16
_SPARE_NUMBERS = 4  # that a snapshot may hold beyond two for each entry of the observation


class SnapshotPosition(NamedTuple):
    snapshot: Any
    observation: Any
    mask: Any
    terminated: bool = False
    truncated: bool = False


class _SnapshotGame:
    """One copy of the environment serves every position, by being restored before each step.

    A snapshot holds the state of the random generators, and so the future. With `fresh_noise`, which is
    for a search, they are seeded anew before each step.
    """

    players = 1

    def __init__(self, copy: CheckedEnv, env_spaces: Spaces, move_limit: int, *, fresh_noise: bool) -> None:
        self._copy, self._actions, self._fresh_noise = copy, env_spaces.actions, fresh_noise
        self.action_count, self.move_limit = env_spaces.actions.mask_size, move_limit

    def start(self, seed: int) -> SnapshotPosition:
        return self._moment(self._copy.reset(seed))

    def legal_actions(self, moment: SnapshotPosition) -> list[int]:
        actions = [] if moment.terminated else np.flatnonzero(self._actions.encode_mask(moment.mask)).tolist()
        if not (actions or moment.terminated or moment.truncated):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        return actions

    def play(self, moment: SnapshotPosition, action: int) -> tuple[SnapshotPosition, float]:
        self._copy.restore(moment.snapshot)
        if self._fresh_noise:  # Every action meets the same noise, so that luck does not choose among them.
            self._copy.reseed(self._copy.draw_seed())
        observation, reward, *ended = self._copy.step(self._actions.decode(np.array([[action]]))[0])
        return self._moment(observation, *ended), reward

    def observe(self, moment: SnapshotPosition) -> Any:
        return moment.observation

    def is_cut_off(self, moment: SnapshotPosition) -> bool:
        return moment.truncated

    def _moment(
        self, observation: Any, terminated: bool = False, truncated: bool = False
    ) -> SnapshotPosition:
        seen = copy.deepcopy((observation, self._copy.mask))
        return SnapshotPosition(self._copy.snapshot(), *seen, terminated, truncated)


class SnapshotRules(PythonGame):
    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        return (
            None
            if position is None
            else super().position_from(None, None, SnapshotPosition(position, observation, mask))
        )


def with_snapshot_rules(env_factory: EnvFactory, env_spaces: Spaces) -> EnvFactory:
    """Return a recipe that is played by going back to snapshots, and searched with fresh noise."""
    env = CheckedEnv(env_factory)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(env.close)
        if not env.supports_snapshots:
            raise InputError(
                f"Looking ahead needs a way to go back, and {env_factory.name} has none. Give it snapshot() and "
                "restore(snapshot) methods, or use an algorithm that needs neither, such as ppo."
            )
        limits = [layer._max_episode_steps for layer in wrapper_chain(env.env) if _is_time_limit(layer)]
        limits += [env.env.time_limit] if isinstance(env.env, OldGymAdapter) else []
        limit = min(filter(None, [env_factory.max_episode_steps, *limits]), default=None)
        # These wrappers are no part of a snapshot, and would take every step of a search for a real one.
        env.set_env(
            without_wrappers(env.env, lambda layer: is_passive_wrapper(layer) or _is_time_limit(layer))
        )
        _require_faithful(env, env_spaces)
        foresight = _foresight(env, env_spaces) if env_factory.is_custom else None
        on_failure.pop_all()
    played, searched = (
        SnapshotRules(
            _SnapshotGame(env, env_spaces, limit or ENDLESS_EPISODE_STEPS, fresh_noise=fresh_noise),
            env_factory.name,
            observation_space=env_spaces.observations.space,
        )
        for fresh_noise in (False, True)
    )
    weakref.finalize(searched, env.close)
    env_factory = replace(
        env_factory, vectorize=vectorize_rules, rules=played, planning_rules=searched, max_episode_steps=limit
    )
    return env_factory.with_problem(foresight) if foresight else env_factory


def _is_time_limit(layer: Any) -> bool:
    return type(layer).__name__ == "TimeLimit" and hasattr(layer, "_max_episode_steps")


def _step(env: CheckedEnv, env_spaces: Spaces, action: Any) -> tuple[bytes, float, bool, bool]:
    observation, *rest = env.step(action)
    return env_spaces.observations.encode_batch([observation]).tobytes(), *rest  # type: ignore[return-value]


def _require_faithful(env: CheckedEnv, env_spaces: Spaces) -> None:
    """Play an episode, then take each of its steps again from its snapshot, the last first."""
    rng, taken = np.random.default_rng(0), []
    env.reset(0)
    for _ in range(_TRIAL_STEPS):
        action, snapshot = random_raw_action(env_spaces.actions, env.mask, rng), env.snapshot()
        env.restore(snapshot)
        outcome = _step(env, env_spaces, action)
        taken.append((snapshot, action, outcome))
        if any(outcome[2:]):
            break
    for snapshot, action, outcome in reversed(taken):
        env.restore(snapshot)
        if _step(env, env_spaces, action) != outcome:
            raise InputError(
                "After restore(), the same action led somewhere else. snapshot() should copy everything that "
                "step() reads or changes: the state of any random generator, and that of any wrapper."
            )


def _foresight(env: CheckedEnv, env_spaces: Spaces) -> str | None:
    """Return a problem if a snapshot tells a search what the observation does not, as a shuffled deck would.

    The trial episodes get the same actions and, after their starts, the same noise. Two that look alike
    at some step should then go on alike.
    """
    outcomes: dict[tuple, tuple] = {}
    starts, observations, is_hidden = [], [], False
    for seed in range(_TRIAL_EPISODES):
        rng, row = np.random.default_rng(0), env_spaces.observations.encode_batch([env.reset(seed)])[0]
        starts.append(_numbers(env.snapshot()))
        observations.append(row)
        seen = row.tobytes()
        for time in range(_TRIAL_STEPS):
            env.reseed(time)
            action = random_raw_action(env_spaces.actions, env.mask, rng)
            outcome = _step(env, env_spaces, action)
            is_hidden |= outcomes.setdefault((time, seen, repr(action)), outcome) != outcome
            seen = outcome[0]
            if is_hidden or any(outcome[2:]):
                break
    # Continuous observations never look alike. There, far more is drawn at the start than is shown.
    shortest = min(map(len, starts))
    drawn = np.count_nonzero(np.ptp([start[:shortest] for start in starts], axis=0))
    if is_hidden or drawn > 2 * np.count_nonzero(np.ptp(observations, axis=0)) + _SPARE_NUMBERS:
        return (
            "A snapshot of this environment holds chance that the observation does not show, so a search "
            "would see the future and its score would cheat. Draw each random number from self.np_random in "
            "the step that reveals it, or use an algorithm that needs no snapshots, such as muzero or ppo."
        )
    return None


def _numbers(snapshot: Any) -> np.ndarray:
    """Return the floating-point numbers in a snapshot. A generator's state has none."""
    found = [
        np.ravel(value)
        for value in reachable_values(snapshot)
        if isinstance(value, float | np.floating | np.ndarray)
    ]
    return np.concatenate([np.empty(0), *(values for values in found if values.dtype.kind == "f")])
