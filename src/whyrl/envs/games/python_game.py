"""A game written one position at a time, in plain Python, behind the batched rules.

docs/games.md describes the methods that it needs.
"""

import contextlib
import copy
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from rich.markup import escape

from whyrl.core.errors import InputError, RunError, describe_exception, short_repr
from whyrl.core.rules import ObservedPositions, Symmetries
from whyrl.core.spaces.actions import MAX_CHOICES
from whyrl.envs.games.game import Game

_NEEDED = ("action_count", "start", "legal_actions", "play", "observe")
DEFAULT_MOVE_LIMIT = 20_000


@dataclass(frozen=True, slots=True, eq=False)
class _CachedPosition:
    """A position with all that is asked of it, worked out once."""

    position: Any
    observation: Any
    legal: np.ndarray
    to_play: int


class PythonGame(Game):
    """With an `observation_space`, observations are its members; otherwise they are arrays of one shape."""

    def __init__(self, game: Any, name: str, *, observation_space: Any = None) -> None:
        self._game, self._name, self._is_array = game, name, observation_space is None
        self.players = getattr(game, "players", 2)
        for needed in (*_NEEDED, *["to_play"] * (self.players == 2)):
            if not hasattr(game, needed):
                raise InputError(
                    f"The game {name} has no {needed}. A game needs: {', '.join(_NEEDED)}, to_play."
                )
        self.move_limit = getattr(game, "move_limit", DEFAULT_MOVE_LIMIT)
        for key, value, most in (
            ("players", self.players, 2),
            ("action_count", game.action_count, MAX_CHOICES),
            ("move_limit", self.move_limit, 10**12),
        ):
            if not isinstance(value, int | np.integer) or not 1 <= value <= most:
                raise InputError(
                    f"The {key} of {name} should be from 1 to {most:,}, not {short_repr(value)}."
                )
        self.action_space = spaces.Discrete(game.action_count)
        self.openspiel_name = getattr(game, "openspiel_name", None)
        self._takes_seed = "seed" in inspect.signature(game.start).parameters
        self.observation_space = observation_space
        if self._is_array:
            self.observation_space = spaces.Box(-np.inf, np.inf, self.start([0])[0].observation.shape)
            self.symmetries = self._read_symmetries()

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        with reporting_game_errors(self._name):
            game = self._game
            return _batch(
                [self._look(game.start(seed=s) if self._takes_seed else game.start()) for s in seeds]
            )

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reached, rewards = [], np.empty(len(positions))
        with reporting_game_errors(self._name):
            for row, (seen, chosen) in enumerate(zip(positions, action.tolist(), strict=True)):
                result = self._game.play(seen.position, chosen)
                if not isinstance(result, tuple) or len(result) != 2 or np.ndim(result[1]):
                    raise InputError(
                        f"play() should return (next position, reward), not {short_repr(result)}."
                    )
                if not math.isfinite(result[1]):
                    raise RunError(f"In {self._name}, the reward for action {chosen} is NaN or infinite.")
                reached.append(self._look(result[0]))
                rewards[row] = result[1]
        return _batch(reached), rewards

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        observations = [seen.observation for seen in positions]
        return ObservedPositions(
            np.array(observations) if self._is_array else _batch(observations),
            np.array([seen.legal for seen in positions]),
            np.array([seen.to_play for seen in positions], np.int8),
        )

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        with reporting_game_errors(self._name):
            return None if position is None else _batch([self._look(position)])

    def recompute(self, position: np.ndarray) -> np.ndarray:
        """Return a batch of one with its observation, legal actions and seat worked out anew."""
        with reporting_game_errors(self._name):
            return _batch([self._look(position[0].position)])

    def native_position(self, position: np.ndarray) -> Any:
        return position[0].position

    def from_openspiel(self, state: Any) -> np.ndarray:
        return _batch([self._look(state.clone())])

    def position_keys(self, positions: np.ndarray) -> np.ndarray:
        """Positions that cannot be hashed, or are hashed by identity, are never merged."""
        numbers: dict[Any, int] = {}
        key_of = getattr(self._game, "key", lambda position: position)

        def number(seen: _CachedPosition) -> int:
            key = key_of(seen.position)
            try:
                return numbers.setdefault(key.tobytes() if isinstance(key, np.ndarray) else key, len(numbers))
            except TypeError:
                return numbers.setdefault(seen, len(numbers))

        return np.array([number(seen) for seen in positions])

    def is_truncated(self, positions: np.ndarray) -> np.ndarray:
        is_cut_off = getattr(self._game, "is_cut_off", lambda _: False)
        return np.array([is_cut_off(seen.position) for seen in positions], bool)

    def action_name(self, position: np.ndarray, action: int) -> str:
        with reporting_game_errors(self._name):
            name = getattr(self._game, "action_name", lambda _, action: action)
            return str(name(position[0].position, action))

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        with reporting_game_errors(self._name):
            return escape(self._text(position[0].position))

    def _text(self, position: Any) -> str:
        return str(getattr(self._game, "show", str)(position))

    def _observe(self, position: Any) -> Any:
        return self._game.observe(position)

    def _look(self, position: Any) -> _CachedPosition:
        game = self._game
        legal = np.zeros(game.action_count, bool)
        actions = list(game.legal_actions(position))
        if not all(
            isinstance(a, int | np.integer) and type(a) is not bool and 0 <= a < len(legal) for a in actions
        ):
            raise InputError(
                f"legal_actions() should list whole numbers from 0 to {len(legal) - 1}, not {short_repr(actions)}."
            )
        legal[actions] = True
        seat = game.to_play(position) if self.players == 2 and actions else 0
        if seat not in (0, 1):
            raise InputError(f"to_play() should return 0 or 1, not {short_repr(seat)}.")
        observation = self._observe(position)
        if not self._is_array:
            return _CachedPosition(position, copy.deepcopy(observation), legal, int(seat))
        observation = np.array(observation, np.float32, ndmin=1)
        if self.observation_space is not None and observation.shape != self.observation_space.shape:
            raise InputError(
                f"observe() gave shape {observation.shape} after {self.observation_space.shape}. Keep to one."
            )
        if not np.isfinite(observation).all():
            raise RunError(
                f"In {self._name}, observe() gave a NaN or an infinity for {short_repr(position)}."
            )
        return _CachedPosition(position, observation, legal, int(seat))

    def _read_symmetries(self) -> Symmetries | None:
        """The game turns an observation and a policy; turning their indices shows how."""
        if not hasattr(self._game, "symmetries"):
            return None
        shape = self.observation_space.shape
        plain = np.arange(math.prod(shape)), np.arange(self._game.action_count)
        with reporting_game_errors(self._name):
            turned = [plain, *self._game.symmetries(plain[0].reshape(shape).copy(), plain[1].copy())]
            columns = [[np.ravel(pair[part]) for pair in turned] for part in (0, 1)]
        for column, indices in zip(columns, plain, strict=True):
            if not all(np.array_equal(np.sort(order), indices) for order in column):
                raise InputError(
                    "symmetries() should only rearrange the observation and the policy it is given."
                )
        return Symmetries(*(np.array(column, np.int64) for column in columns))


@contextlib.contextmanager
def reporting_game_errors(name: str) -> Iterator[None]:
    """Report an exception in the user's game as that game's error."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"The game {name} raised an error. {describe_exception(error)}") from error


def _batch(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
