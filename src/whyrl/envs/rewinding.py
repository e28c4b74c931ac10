"""An environment with `snapshot()` and `restore(snapshot)` methods, as a game of one player."""

import contextlib
import copy
import sys
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.interface import Interface
from whyrl.core.sampling import random_actions
from whyrl.core.wrappers import layers_of
from whyrl.envs.checked import CheckedEnv
from whyrl.envs.games.python_game import PythonGame
from whyrl.envs.recipe import ENDLESS_EPISODE_STEPS, Recipe

_TRIAL_STEPS = 20


class Moment(NamedTuple):
    snapshot: Any
    observation: Any
    mask: Any
    terminated: bool = False
    truncated: bool = False


class _Rewinding:
    """One copy of the environment serves every position, by being restored before each step."""

    players = 1

    def __init__(self, copy: CheckedEnv, interface: Interface, move_limit: int) -> None:
        self._copy, self._actions = copy, interface.actions
        self.action_count, self.move_limit = interface.actions.mask_size, move_limit
        weakref.finalize(self, copy.close)

    def start(self, seed: int) -> Moment:
        return self._moment(self._copy.reset(seed))

    def legal_actions(self, moment: Moment) -> list[int]:
        actions = [] if moment.terminated else np.flatnonzero(self._actions.legal_row(moment.mask)).tolist()
        if not (actions or moment.terminated or moment.truncated):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        return actions

    def play(self, moment: Moment, action: int) -> tuple[Moment, float]:
        self._copy.restore(moment.snapshot)
        observation, reward, *ended = self._copy.step(self._actions.decode(np.array([[action]]))[0])
        return self._moment(observation, *ended), reward

    def observe(self, moment: Moment) -> Any:
        return moment.observation

    def is_cut_off(self, moment: Moment) -> bool:
        return moment.truncated

    def _moment(self, observation: Any, terminated: bool = False, truncated: bool = False) -> Moment:
        seen = copy.deepcopy((observation, self._copy.mask))
        return Moment(self._copy.snapshot(), *seen, terminated, truncated)


class RewindingRules(PythonGame):
    def locate(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        return None if position is None else super().locate(None, None, Moment(position, observation, mask))


def with_rewinding_rules(recipe: Recipe, interface: Interface) -> Recipe:
    copy = CheckedEnv(recipe)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(copy.close)
        if not copy.can_rewind:
            raise InputError(
                f"Looking ahead needs a way to go back, and {recipe.name} has none. Give it snapshot() and "
                "restore(snapshot) methods, or use an algorithm that needs neither, such as ppo."
            )
        limit = _take_over_time_limits(copy.env, recipe.max_episode_steps)
        _require_faithful(copy, interface)
        on_failure.pop_all()
    game = _Rewinding(copy, interface, limit or ENDLESS_EPISODE_STEPS)
    rules = RewindingRules(game, recipe.name, observation_space=interface.observations.space)
    return replace(recipe, rules=rules, max_episode_steps=limit)


def _take_over_time_limits(env: Any, limit: int | None) -> int | None:
    """A TimeLimit wrapper is no part of a snapshot, and would count every step of every search."""
    for layer in layers_of(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            limit = min(limit or sys.maxsize, layer._max_episode_steps)
            layer._max_episode_steps = sys.maxsize
    return limit


def _require_faithful(env: CheckedEnv, interface: Interface) -> None:
    """A snapshot that shares memory with the environment would drift as the search went on."""
    rng, layout = np.random.default_rng(0), interface.observations
    env.reset(0)
    for _ in range(_TRIAL_STEPS):
        legal = interface.actions.legal_row(env.mask)[None]
        action, snapshot = (
            interface.actions.decode(random_actions(interface.actions, legal, rng))[0],
            env.snapshot(),
        )
        outcomes = []
        for _ in range(2):
            env.restore(snapshot)
            observation, *rest = env.step(action)
            outcomes.append((layout.encode_batch([observation]).tobytes(), *rest))
        if outcomes[0] != outcomes[1]:
            raise InputError(
                "After restore(), the same action led somewhere else. snapshot() should copy everything that "
                "step() reads or changes, the state of any random generator included."
            )
        if any(rest[1:]):
            return
