"""`AECGame`: a turn-based (AEC) PettingZoo environment for two players, as a plain Python game.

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

MASK_KEY, SEAT_KEY = "action_mask", "seat"
_MAX_ENVS = 256


@dataclass(frozen=True, slots=True, eq=False)
class Position:
    """A position of a PettingZoo game, with what the environment said on reaching it."""

    moves: tuple[int, ...]
    seat: int  # the player to move, 0 or 1
    observation: Any
    legal: list[int]
    information_state: bytes  # all that the player to move knows
    returns: tuple[float, float]  # each player's rewards so far
    truncated: bool = False


class AECGame:
    """Keeps an environment for each game in progress, and replays one only to reach another position."""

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
        self._observes_seat = False
        second = make()
        # If the constructor returns the same object every time, anyone may step it, so it is always replayed.
        self._singleton = first if second.unwrapped is first.unwrapped else None
        self._idle = [first] if self._singleton else [first, second]
        self._envs_at: dict[tuple[int, ...], list[Any]] = {}  # by the moves that they have played
        self._all_envs = list(self._idle)
        if not self._singleton:  # A singleton is closed by its owner.
            weakref.finalize(self, _close_all, self._all_envs)
        self._start = self._read_position(self.replayed(()), (), (0.0, 0.0))

    def add_seat_to_observations(self) -> None:
        """Make each observation a dict that also says whose turn it is."""
        self._observes_seat = True
        self.observation_space = spaces.Dict(
            {**_as_dict(self.observation_space), SEAT_KEY: spaces.Discrete(2)}
        )

    def position_after(self, moves: Any) -> Position:
        """Return the position after a list of moves from the start, or raise InputError if one is illegal."""
        if not isinstance(moves, list | tuple):
            raise InputError(f"A position of {self._name} is the list of the moves so far.")
        position = self._start
        for move in moves:
            if move not in position.legal:
                raise InputError(f"The move {short_repr(move)} is not legal after {list(position.moves)}.")
            position, _ = self.play(position, int(move))
        return position

    def start(self) -> Position:
        """Return the initial position."""
        return self._start

    def to_play(self, position: Position) -> int:
        """Return the player to move, 0 or 1."""
        return position.seat

    def legal_actions(self, position: Position) -> list[int]:
        """Return the legal actions; there are none once the game is over."""
        return position.legal

    def observe(self, position: Position) -> Any:
        """Return the observation of the player to move, without its action mask."""
        if self._observes_seat:
            return {**_as_dict(position.observation), SEAT_KEY: position.seat}
        return position.observation

    def key(self, position: Position) -> tuple[int, ...]:
        """Return what identifies a position: its moves."""
        return position.moves

    def play(self, position: Position, action: int) -> tuple[Position, float]:
        """Return the next position and the mover's reward, which is half its lead over the other player's."""
        moves = (*position.moves, action)
        if position.truncated:  # Only a search goes on from here, and it finds nothing more to win.
            return Position(moves, position.seat, position.observation, [], b"", position.returns), 0.0
        env = self._env_at(position)
        rewards = self._step(env, action)
        returns = position.returns[0] + rewards[0], position.returns[1] + rewards[1]
        next_position = self._read_position(env, moves, returns, previous=position)
        if next_position.legal and not next_position.truncated and not self._singleton:
            self._envs_at.setdefault(moves, []).append(env)
        else:
            self._idle.append(env)
        if not next_position.legal and not math.isclose(returns[0], -returns[1], abs_tol=1e-6):
            raise InputError(
                f"{self._name} is not zero-sum: a game ended with returns of {returns[0]:g} and "
                f"{returns[1]:g}. What one player gains, the other must lose."
            )
        return next_position, (rewards[position.seat] - rewards[1 - position.seat]) / 2

    def replayed(self, moves: tuple[int, ...]) -> Any:
        """Return an environment after `moves`. It stays there until this game is next used."""
        if not self._idle and len(self._all_envs) < _MAX_ENVS and not self._singleton:
            self._all_envs.append(self._make())
            self._idle.append(self._all_envs[-1])
        elif not self._idle:
            self._idle.append(self._singleton or self._pop_env_at(next(iter(self._envs_at))))
        env = self._idle[-1]
        env.reset(seed=next(self._seeds))  # A new seed each time makes any randomness show.
        for move in moves:
            self._step(env, move)
        return env

    def observations_of_both(self, position: Position) -> list[bytes]:
        """Return the bytes of what each player observes in a position, apart from the action mask."""
        env = self.replayed(position.moves)
        return [_as_bytes(_without_mask(env.observe(agent))) for agent in self._agents]

    def _env_at(self, position: Position) -> Any:
        """Return an environment that is in this position, replaying the moves if none is."""
        if position.moves in self._envs_at:
            env = self._pop_env_at(position.moves)
        else:
            try:
                self.replayed(position.moves)
            except (AssertionError, ValueError) as error:  # A move that was legal before is refused.
                raise self.stochastic_error() from error
            env = self._idle.pop()
        reached = self._read_position(env, position.moves, position.returns, previous=position)
        if reached.information_state != position.information_state:
            raise self.stochastic_error()
        return env

    def _pop_env_at(self, moves: tuple[int, ...]) -> Any:
        env = self._envs_at[moves].pop()
        if not self._envs_at[moves]:
            del self._envs_at[moves]
        return env

    def stochastic_error(self) -> InputError:
        """Return the error for a game in which the same moves led to different positions."""
        return InputError(
            f"{self._name} is stochastic: the same moves led to different positions. "
            + ONLY_PERFECT_INFORMATION
        )

    def _step(self, env: Any, action: int) -> list[float]:
        """Play one move, and return both players' rewards."""
        env.step(action)
        rewards = [float(env.rewards.get(agent, 0)) for agent in self._agents]
        if _is_done(env, env.agent_selection) and not all(_is_done(env, agent) for agent in self._agents):
            env.step(None)  # One player has finished, and the other plays on.
        return rewards

    def _read_position(
        self, env: Any, moves: tuple[int, ...], returns: tuple[float, float], previous: Position | None = None
    ) -> Position:
        """Return the position that `env` is in after `moves`."""
        agent = env.agent_selection
        seat, is_done = self._agents.index(agent), _is_done(env, agent)
        observed = previous.observation if previous and agent not in env.agents else env.observe(agent)
        observation = copy.deepcopy(_without_mask(observed))
        if env.terminations.get(agent, True):
            return Position(moves, seat, observation, [], b"", returns)
        mask = observed[MASK_KEY] if _has_mask(observed) else env.infos.get(agent, {}).get(MASK_KEY)
        if mask is not None and np.shape(mask) != (self.action_count,):
            raise InputError(
                f"The action_mask of {self._name} should have {self.action_count} entries, "
                f"not {short_repr(mask)}."
            )
        legal = list(range(self.action_count)) if mask is None else np.flatnonzero(mask).tolist()
        if not legal and not is_done:
            raise InputError(f"In {self._name}, {agent} has no legal action, but the game is not over.")
        information_state = _as_bytes((seat, legal, observation))
        return Position(moves, seat, observation, legal or [0], information_state, returns, truncated=is_done)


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
    return isinstance(value, Mapping) and MASK_KEY in list(value)  # On a space, `in` tests for a sample.


def _without_mask(value: Any) -> Any:
    """Return an observation, or its space, without its action mask. A lone `observation` key is unpacked."""
    if not _has_mask(value):
        return value
    rest = {key: item for key, item in value.items() if key != MASK_KEY}
    return rest["observation"] if list(rest) == ["observation"] else rest or value


def _as_dict(observation: Any) -> Mapping[str, Any]:
    """Return an observation, or its space, as a mapping."""
    return observation if isinstance(observation, Mapping) else {"observation": observation}


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    return b"|".join(map(_as_bytes, value)) if isinstance(value, tuple) else np.asarray(value).tobytes()


def _close_all(envs: list[Any]) -> None:
    for env in envs:
        env.close()
