"""`PythonGame`: a game written in plain Python for one position at a time, as batched `Rules`.

docs/games.md describes the methods that such a game needs.
"""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from rich.markup import escape

from whyrl.core.errors import InputError, RunError, join_truncated, short_repr
from whyrl.core.rules import ObservedPositions, Symmetries
from whyrl.core.spaces.actions import MAX_CHOICES
from whyrl.envs.games.dice import Dice
from whyrl.envs.games.game import Game
from whyrl.envs.games.positions import CachedPosition, object_array, reporting_game_errors
from whyrl.envs.games.python_chance import PythonChance

_REQUIRED = ("action_count", "start", "legal_actions", "play", "observe")
DEFAULT_MOVE_LIMIT = 20_000


@dataclass(frozen=True)
class PositionHooks:
    """What one of whyrl's adapters adds to the methods of a plain Python game. The defaults add nothing."""

    # These two convert from and to the `position` that users give to an agent's `act`.
    from_native: Callable[[Any, Any, Any], Any] = lambda position, observation, mask: position
    to_native: Callable[[Any], Any] = lambda position: position
    is_truncated: Callable[[Any], bool] = lambda position: False
    text: Callable[[Any], str] | None = None  # in place of the game's own `show`
    observe_afterstate: Callable[[Any, int], Any] | None = None  # in place of `observe`, given the mover
    picture: Callable[[Any], np.ndarray | None] = lambda position: None


class PythonGame(Game):
    """Wraps a plain Python game as a `Game`, and checks what its methods return.

    With an `observation_space`, observations are members of it. Otherwise they are float32 arrays.
    """

    chance: PythonChance | None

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
        self.chance = PythonChance(self, game, name) if getattr(game, "chance_outcomes", None) else None
        if self._is_array:
            self.observation_space = spaces.Box(-np.inf, np.inf, self.start([0])[0].observation.shape)
            self.symmetries = self._read_symmetries()

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        """Return the initial position for each seed. The seed is passed on if the game takes one."""
        positions = []
        with reporting_game_errors(self._name):
            for seed in seeds:
                position = self._game.start(seed=seed) if self._takes_seed else self._game.start()
                if self.chance:
                    positions.append(self.chance.throw(position, Dice(np.random.default_rng(seed)), 0)[0])
                else:
                    positions.append(self.cache(position))
        return object_array(positions)

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after `action` [batch], and the reward [batch] of each player who moved."""
        next_positions, rewards = [], np.empty(len(positions))
        with reporting_game_errors(self._name):
            for row, (cached, move) in enumerate(zip(positions, action.tolist(), strict=True)):
                next_position, rewards[row] = self.play_one(cached.position, move)
                if self.chance:
                    thrown, reward = self.chance.throw(next_position, cached.dice, cached.throws)
                    next_positions.append(thrown)
                    rewards[row] += reward
                else:
                    next_positions.append(self.cache(next_position))
        return object_array(next_positions), rewards

    def play_one(self, position: Any, move: Any) -> tuple[Any, float]:
        """Return what the wrapped game's `play` does, after checking it."""
        result = self._game.play(position, move)
        if (
            not isinstance(result, tuple)
            or len(result) != 2
            or not (type(result[1]) is float or np.ndim(result[1]) == 0)
        ):
            raise InputError(f"play() should return (next position, reward), not {short_repr(result)}.")
        if not math.isfinite(result[1]):
            raise RunError(f"In {self._name}, the reward for action {move} is NaN or infinite.")
        return result

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        """Return the observation, the legal actions and the player to move of each position."""
        observations = [cached.observation for cached in positions]
        return ObservedPositions(
            np.array(observations) if self._is_array else object_array(observations),
            np.array([cached.legal for cached in positions]),
            np.array([cached.to_play for cached in positions], np.int8),
        )

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        """Return a batch of one from the game's native `position`, or None if there is none."""
        if position is None:
            return None
        with reporting_game_errors(self._name):
            return object_array([self.cache(self._hooks.from_native(position, observation, mask))])

    def recompute(self, position: np.ndarray) -> np.ndarray:
        """Return a batch of one with its observation, legal actions and player to move computed again."""
        with reporting_game_errors(self._name):
            return object_array([self.cache(position[0].position, position[0].outcomes, position[0].to_play)])

    def native_position(self, position: np.ndarray) -> Any:
        """Return the position in the form that `position_from` takes."""
        return self._hooks.to_native(position[0].position)

    def from_openspiel(self, state: Any) -> np.ndarray:
        """Return the position of an OpenSpiel state, if the wrapped game is OpenSpiel's."""
        return object_array([self.cache(state.clone())])

    def position_keys(self, positions: np.ndarray) -> np.ndarray:
        """Return numbers [batch] that are equal where the positions, or the game's `key` of them, are.

        Positions that cannot be hashed, or are hashed by identity, all get different numbers.
        """
        numbers: dict[Any, int] = {}
        key_of = getattr(self._game, "key", lambda position: position)

        def number(cached: CachedPosition) -> int:
            key = key_of(cached.position)
            key = key.tobytes() if isinstance(key, np.ndarray) else key
            try:
                return numbers.setdefault((key, cached.to_play), len(numbers))
            except TypeError:
                return numbers.setdefault(id(cached), len(numbers))

        return np.array([number(cached) for cached in positions])

    def is_truncated(self, positions: np.ndarray) -> np.ndarray:
        """Return where the wrapped environment has reached its own time limit, [batch] bool."""
        return np.array([self._hooks.is_truncated(cached.position) for cached in positions], bool)

    def action_name(self, position: np.ndarray, action: int) -> str:
        """Return the game's own name for a move, or else the move's number."""
        return self.edge_name(position[0].position, action)

    def edge_name(self, position: Any, edge: Any) -> str:
        """Return the name of a move or of an outcome of chance, in a position of the wrapped game."""
        with reporting_game_errors(self._name):
            return str(getattr(self._game, "action_name", lambda _, action: action)(position, edge))

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        """Return the game's own text for the position, after any throws, escaped for rich's markup."""
        to_text = self._hooks.text or getattr(self._game, "show", str)
        with reporting_game_errors(self._name):
            throws = self.chance.last_throws(position) if self.chance else []
            heading = f"Chance: {join_truncated(throws)}\n" if throws else ""
            return escape(heading + str(to_text(position[0].position)))

    def render(self, position: np.ndarray) -> np.ndarray | None:
        """Return a frame for a video, [height, width, 3] uint8, or None if the game has no picture."""
        return self._hooks.picture(position[0].position)

    def cache(
        self, position: Any, outcomes: Sequence[tuple[Any, float]] = (), mover: int = 0
    ) -> CachedPosition:
        """Ask the game for a position's legal actions, player to move and observation, and check them.

        A chance node has `outcomes`, and belongs to the `mover` who led to it.
        """
        game = self._game
        legal = np.zeros(game.action_count, bool)
        actions = [] if outcomes else list(game.legal_actions(position))
        if not all(
            isinstance(a, int | np.integer) and type(a) is not bool and 0 <= a < len(legal) for a in actions
        ):
            raise InputError(
                f"legal_actions() should list whole numbers from 0 to {len(legal) - 1}, "
                f"not {short_repr(actions)}."
            )
        legal[actions] = True
        player = game.to_play(position) if self.players == 2 and actions else mover if outcomes else 0
        if player not in (0, 1):
            raise InputError(f"to_play() should return 0 or 1, not {short_repr(player)}.")
        observe_afterstate = self._hooks.observe_afterstate if outcomes else None
        observation = observe_afterstate(position, mover) if observe_afterstate else game.observe(position)
        if not self._is_array:
            return CachedPosition(position, copy.deepcopy(observation), legal, int(player))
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
        return CachedPosition(position, observation, legal, int(player), outcomes)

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
