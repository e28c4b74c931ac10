"""`PythonGame`: a game written in plain Python for one position at a time, as batched `Rules`.

docs/games.md describes the methods that such a game needs.
"""

import contextlib
import copy
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from rich.markup import escape

from whyrl.core.errors import InputError, RunError, describe_exception, short_repr
from whyrl.core.rules import ObservedPositions, Symmetries
from whyrl.core.spaces.actions import MAX_CHOICES
from whyrl.envs.games.game import Game

_REQUIRED = ("action_count", "start", "legal_actions", "play", "observe")
DEFAULT_MOVE_LIMIT = 20_000


@dataclass(frozen=True, slots=True, eq=False)
class _CachedPosition:
    """A position of the wrapped game, with its observation, legal actions and player to move."""

    position: Any
    observation: Any
    legal: np.ndarray  # [actions] bool
    to_play: int


@dataclass(frozen=True)
class PositionHooks:
    """What one of whyrl's adapters adds to the methods of a plain Python game. The defaults add nothing."""

    # These two convert from and to the `position` that users give to an agent's `act`.
    from_native: Callable[[Any, Any, Any], Any] = lambda position, observation, mask: position
    to_native: Callable[[Any], Any] = lambda position: position
    is_truncated: Callable[[Any], bool] = lambda position: False
    text: Callable[[Any], str] | None = None  # in place of the game's own `show`
    picture: Callable[[Any], np.ndarray | None] = lambda position: None


class PythonGame(Game):
    """Wraps a plain Python game as a `Game`, and checks what its methods return.

    With an `observation_space`, observations are members of it. Otherwise they are float32 arrays.
    """

    def __init__(
        self, game: Any, name: str, *, observation_space: Any = None, hooks: PositionHooks | None = None
    ) -> None:
        self._hooks = hooks or PositionHooks()
        self._game, self._name, self._is_array = game, name, observation_space is None
        self.players = getattr(game, "players", 2)
        required = (*_REQUIRED, "to_play") if self.players == 2 else _REQUIRED
        for attribute in required:
            if not hasattr(game, attribute):
                raise InputError(
                    f"The game {name} has no {attribute}. A game needs: {', '.join(_REQUIRED)}, to_play."
                )
        self.move_limit = getattr(game, "move_limit", DEFAULT_MOVE_LIMIT)
        for key, value, maximum in (
            ("players", self.players, 2),
            ("action_count", game.action_count, MAX_CHOICES),
            ("move_limit", self.move_limit, 10**12),
        ):
            if not isinstance(value, int | np.integer) or not 1 <= value <= maximum:
                raise InputError(
                    f"The {key} of {name} should be from 1 to {maximum:,}, not {short_repr(value)}."
                )
        self.action_space = spaces.Discrete(game.action_count)
        self._takes_seed = "seed" in inspect.signature(game.start).parameters
        self.observation_space = observation_space
        if self._is_array:
            self.observation_space = spaces.Box(-np.inf, np.inf, self.start([0])[0].observation.shape)
            self.symmetries = self._read_symmetries()

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        """Return the initial position for each seed. The seed is passed on if the game takes one."""
        positions = []
        with reporting_game_errors(self._name):
            for seed in seeds:
                position = self._game.start(seed=seed) if self._takes_seed else self._game.start()
                positions.append(self._cache(position))
        return _object_array(positions)

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after `action` [batch], and the reward [batch] of each player who moved."""
        next_positions, rewards = [], np.empty(len(positions))
        with reporting_game_errors(self._name):
            for row, (cached, move) in enumerate(zip(positions, action.tolist(), strict=True)):
                result = self._game.play(cached.position, move)
                if not isinstance(result, tuple) or len(result) != 2 or np.ndim(result[1]):
                    raise InputError(
                        f"play() should return (next position, reward), not {short_repr(result)}."
                    )
                next_position, reward = result
                if not math.isfinite(reward):
                    raise RunError(f"In {self._name}, the reward for action {move} is NaN or infinite.")
                next_positions.append(self._cache(next_position))
                rewards[row] = reward
        return _object_array(next_positions), rewards

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        """Return the observation, the legal actions and the player to move of each position."""
        observations = [cached.observation for cached in positions]
        return ObservedPositions(
            np.array(observations) if self._is_array else _object_array(observations),
            np.array([cached.legal for cached in positions]),
            np.array([cached.to_play for cached in positions], np.int8),
        )

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        """Return a batch of one from the game's native `position`, or None if there is none."""
        if position is None:
            return None
        with reporting_game_errors(self._name):
            return _object_array([self._cache(self._hooks.from_native(position, observation, mask))])

    def recompute(self, position: np.ndarray) -> np.ndarray:
        """Return a batch of one with its observation, legal actions and player to move computed again."""
        with reporting_game_errors(self._name):
            return _object_array([self._cache(position[0].position)])

    def native_position(self, position: np.ndarray) -> Any:
        """Return the position in the form that `position_from` takes."""
        return self._hooks.to_native(position[0].position)

    def from_openspiel(self, state: Any) -> np.ndarray:
        """Return the position of an OpenSpiel state, if the wrapped game is OpenSpiel's."""
        return _object_array([self._cache(state.clone())])

    def position_keys(self, positions: np.ndarray) -> np.ndarray:
        """Return numbers [batch] that are equal where the positions, or the game's `key` of them, are.

        Positions that cannot be hashed, or are hashed by identity, all get different numbers.
        """
        numbers: dict[Any, int] = {}
        key_of = getattr(self._game, "key", lambda position: position)

        def number(cached: _CachedPosition) -> int:
            key = key_of(cached.position)
            try:
                return numbers.setdefault(key.tobytes() if isinstance(key, np.ndarray) else key, len(numbers))
            except TypeError:
                return numbers.setdefault(cached, len(numbers))

        return np.array([number(cached) for cached in positions])

    def is_truncated(self, positions: np.ndarray) -> np.ndarray:
        """Return where the wrapped environment has reached its own time limit, [batch] bool."""
        return np.array([self._hooks.is_truncated(cached.position) for cached in positions], bool)

    def action_name(self, position: np.ndarray, action: int) -> str:
        """Return the game's own name for a move, or else the move's number."""
        with reporting_game_errors(self._name):
            name = getattr(self._game, "action_name", lambda _, action: action)
            return str(name(position[0].position, action))

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        """Return the game's own text for the position, escaped for rich's markup."""
        to_text = self._hooks.text or getattr(self._game, "show", str)
        with reporting_game_errors(self._name):
            return escape(str(to_text(position[0].position)))

    def render(self, position: np.ndarray) -> np.ndarray | None:
        """Return a frame for a video, [height, width, 3] uint8, or None if the game has no picture."""
        return self._hooks.picture(position[0].position)

    def _cache(self, position: Any) -> _CachedPosition:
        """Ask the game for a position's legal actions, player to move and observation, and check them."""
        game = self._game
        legal = np.zeros(game.action_count, bool)
        actions = list(game.legal_actions(position))
        if not all(
            isinstance(a, int | np.integer) and type(a) is not bool and 0 <= a < len(legal) for a in actions
        ):
            raise InputError(
                f"legal_actions() should list whole numbers from 0 to {len(legal) - 1}, "
                f"not {short_repr(actions)}."
            )
        legal[actions] = True
        player = game.to_play(position) if self.players == 2 and actions else 0
        if player not in (0, 1):
            raise InputError(f"to_play() should return 0 or 1, not {short_repr(player)}.")
        observation = game.observe(position)
        if not self._is_array:
            return _CachedPosition(position, copy.deepcopy(observation), legal, int(player))
        observation = np.array(observation, np.float32, ndmin=1)
        if self.observation_space is not None and observation.shape != self.observation_space.shape:
            raise InputError(
                f"observe() returned the shape {observation.shape} after {self.observation_space.shape}. "
                "It should always return the same shape."
            )
        if not np.isfinite(observation).all():
            raise RunError(
                f"In {self._name}, observe() gave a NaN or an infinity for {short_repr(position)}."
            )
        return _CachedPosition(position, observation, legal, int(player))

    def _read_symmetries(self) -> Symmetries | None:
        """Return the game's symmetries as permutations, by having it transform arrays of indices."""
        if not hasattr(self._game, "symmetries"):
            return None
        shape = self.observation_space.shape
        entries, actions = np.arange(math.prod(shape)), np.arange(self._game.action_count)
        entry_orders, action_orders = [entries], [actions]
        with reporting_game_errors(self._name):
            for transformed in self._game.symmetries(entries.reshape(shape).copy(), actions.copy()):
                entry_orders.append(np.ravel(transformed[0]))
                action_orders.append(np.ravel(transformed[1]))
        for orders, indices in ((entry_orders, entries), (action_orders, actions)):
            if not all(np.array_equal(np.sort(order), indices) for order in orders):
                raise InputError(
                    "symmetries() should only rearrange the observation and the policy it is given."
                )
        return Symmetries(np.array(entry_orders, np.int64), np.array(action_orders, np.int64))


@contextlib.contextmanager
def reporting_game_errors(name: str) -> Iterator[None]:
    """Turn an exception from the user's game into a RunError that names the game and the line."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"The game {name} raised an error. {describe_exception(error)}") from error


def _object_array(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
