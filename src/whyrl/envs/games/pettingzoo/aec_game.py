"""PettingZoo's turn-based (AEC) two-player environments, as plain Python games.

A position is the moves that led to it, and a search branches by replaying them. An environment cannot be
copied instead: the copy of one that inherits from EzPickle is a new game.
"""

import copy
import itertools
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.games.validation import ONLY_PERFECT_INFORMATION

MASK_KEY = "action_mask"
_MAX_ENVS = 256


@dataclass(frozen=True, slots=True, eq=False)
class Position:
    moves: tuple[int, ...]
    seat: int
    observation: Any
    legal: list[int]
    view: bytes  # all that the player to move knows
    totals: tuple[float, float]  # of each seat's rewards
    truncated: bool = False


class AECGame:
    """Each game in progress has an environment, which is replayed only to reach another position."""

    players = 2

    def __init__(self, first: Any, make: Callable[[], Any], name: str) -> None:
        self._make, self._name, self._seeds = make, name, itertools.count()
        self._agents = _two_agents(first, name)
        space = _without_mask(_shared_space(first, self._agents, "observation_space", name))
        self.observation_space = spaces.Dict(space) if type(space) is dict else space
        action_space = _shared_space(first, self._agents, "action_space", name)
        if not isinstance(action_space, spaces.Discrete) or action_space.start:
            raise InputError(f"The actions of {name} should be Discrete, from 0, not {action_space}.")
        self.action_count = int(action_space.n)
        second = make()
        # One object that the maker returns every time may be stepped by anyone, so it is always replayed.
        self._only = first if second.unwrapped is first.unwrapped else None
        self._spare = [first] if self._only else [first, second]
        self._waiting: dict[tuple[int, ...], list[Any]] = {}
        self._made = list(self._spare)
        if not self._only:  # That one is its owner's to close.
            weakref.finalize(self, _close_all, self._made)
        self._start = self._read(self.replayed(()), (), (0.0, 0.0))

    def start(self) -> Position:
        return self._start

    def to_play(self, position: Position) -> int:
        return position.seat

    def legal_actions(self, position: Position) -> list[int]:
        return position.legal

    def observe(self, position: Position) -> Any:
        return position.observation

    def key(self, position: Position) -> tuple[int, ...]:
        return position.moves

    def is_cut_off(self, position: Position) -> bool:
        return position.truncated

    def play(self, position: Position, action: int) -> tuple[Position, float]:
        moves = (*position.moves, action)
        if position.truncated:  # Only a search goes on from here, and it finds nothing more to win.
            return Position(moves, position.seat, position.observation, [], b"", position.totals), 0.0
        env = self._env_at(position)
        rewards = self._step(env, action)
        totals = position.totals[0] + rewards[0], position.totals[1] + rewards[1]
        reached = self._read(env, moves, totals, before=position)
        if reached.legal and not reached.truncated and not self._only:
            self._waiting.setdefault(moves, []).append(env)
        else:
            self._spare.append(env)
        if not reached.legal and not math.isclose(totals[0], -totals[1], abs_tol=1e-6):
            raise InputError(
                f"{self._name} is not zero-sum: a game ended with returns of {totals[0]:g} and "
                f"{totals[1]:g}. What one player gains, the other must lose."
            )
        return reached, (rewards[position.seat] - rewards[1 - position.seat]) / 2

    def replayed(self, moves: tuple[int, ...]) -> Any:
        """Return an environment after `moves`. It stays there until this game is next used."""
        if not self._spare and len(self._made) < _MAX_ENVS and not self._only:
            self._made.append(self._make())
            self._spare.append(self._made[-1])
        elif not self._spare:
            self._spare.append(self._only or self._take(next(iter(self._waiting))))
        env = self._spare[-1]
        env.reset(seed=next(self._seeds))  # With a new seed each time, any chance shows as a difference.
        for move in moves:
            self._step(env, move)
        return env

    def both_views(self, position: Position) -> list[bytes]:
        """Return what each seat observes in a position, apart from its mask."""
        env = self.replayed(position.moves)
        return [_as_bytes(_without_mask(env.observe(agent))) for agent in self._agents]

    def _env_at(self, position: Position) -> Any:
        if position.moves in self._waiting:
            env = self._take(position.moves)
        else:
            try:
                self.replayed(position.moves)
            except (AssertionError, ValueError) as error:  # A move that was legal before is refused.
                raise self.chance_error() from error
            env = self._spare.pop()
        if self._read(env, position.moves, position.totals, before=position).view != position.view:
            raise self.chance_error()
        return env

    def _take(self, moves: tuple[int, ...]) -> Any:
        env = self._waiting[moves].pop()
        if not self._waiting[moves]:
            del self._waiting[moves]
        return env

    def chance_error(self) -> InputError:
        return InputError(
            f"{self._name} has chance in it: the same moves led to different positions. "
            + ONLY_PERFECT_INFORMATION
        )

    def _step(self, env: Any, action: int) -> list[float]:
        env.step(action)
        rewards = [float(env.rewards.get(agent, 0)) for agent in self._agents]
        if _is_done(env, env.agent_selection) and not all(_is_done(env, agent) for agent in self._agents):
            env.step(None)  # One player has finished, and the other plays on.
        return rewards

    def _read(
        self, env: Any, moves: tuple[int, ...], totals: tuple[float, float], before: Position | None = None
    ) -> Position:
        agent = env.agent_selection
        seat, is_done = self._agents.index(agent), _is_done(env, agent)
        seen = before.observation if before and agent not in env.agents else env.observe(agent)
        observation = copy.deepcopy(_without_mask(seen))
        if env.terminations.get(agent, True):
            return Position(moves, seat, observation, [], b"", totals)
        mask = seen[MASK_KEY] if _has_mask(seen) else env.infos.get(agent, {}).get(MASK_KEY)
        if mask is not None and np.shape(mask) != (self.action_count,):
            raise InputError(
                f"The action_mask of {self._name} should have {self.action_count} entries, not {short_repr(mask)}."
            )
        legal = list(range(self.action_count)) if mask is None else np.flatnonzero(mask).tolist()
        if not legal and not is_done:
            raise InputError(f"In {self._name}, {agent} has no legal action, but the game is not over.")
        view = _as_bytes((seat, legal, observation))
        return Position(moves, seat, observation, legal or [0], view, totals, truncated=is_done)


def _two_agents(env: Any, name: str) -> list[Any]:
    if not hasattr(env, "agent_iter"):
        raise InputError(
            f"{name} is a parallel PettingZoo environment, whose players move at once. whyrl takes "
            "turn-based (AEC) games for two players. If it is one, give its env in place of parallel_env."
        )
    agents = list(getattr(env, "possible_agents", ()))
    if len(agents) != 2:
        raise InputError(
            f"{name} has {len(agents)} possible_agents, and whyrl takes PettingZoo's games for two players."
        )
    return agents


def _shared_space(env: Any, agents: list[Any], kind: str, name: str) -> Any:
    first, second = (getattr(env, kind)(agent) for agent in agents)
    if first != second:
        raise InputError(
            f"One network plays both seats of {name}, so both need the same {kind}, not {first} and {second}."
        )
    return first


def _is_done(env: Any, agent: Any) -> bool:
    return bool(env.terminations.get(agent, True) or env.truncations.get(agent, True))


def _has_mask(value: Any) -> bool:
    return isinstance(value, Mapping) and MASK_KEY in list(value)  # `in` a space would ask for a member.


def _without_mask(value: Any) -> Any:
    """Return an observation, or its space, without its action mask. A lone `observation` key is unpacked."""
    if not _has_mask(value):
        return value
    rest = {key: item for key, item in value.items() if key != MASK_KEY}
    return rest["observation"] if list(rest) == ["observation"] else rest or value


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    return b"|".join(map(_as_bytes, value)) if isinstance(value, tuple) else np.asarray(value).tobytes()


def _close_all(envs: list[Any]) -> None:
    for env in envs:
        env.close()
