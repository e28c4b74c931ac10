"""Plays the user's Python game at random, to find faults that would silently spoil a search."""

import random
import time
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.rules import sample_legal_actions
from whyrl.envs.games.game import board_layout
from whyrl.envs.games.python_game import PythonGame

ONLY_PERFECT_INFORMATION = (
    "whyrl takes two-player games of perfect information, and dice only where a Python game lists them in "
    "chance_outcomes(). Otherwise a search would see the coming dice or the hidden cards."
)
_TRIAL_MOVES = [500] * 4 + [25] * 28  # the most moves of each trial game
_GAMES_PER_MOVE_SEED = 4  # These games differ in their start seed, but choose the same moves.
_MAX_SECONDS = 1.0
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def validated_game(source: Any, name: str) -> PythonGame:
    """Return the user's game with `is_unpredictable` and `image_layout` set, or raise InputError."""
    game = PythonGame(source, name)
    shape = game.observation_space.shape
    # The manual asks for planes first. If the shape clearly has them last, the layout is left to be guessed.
    if len(shape) == 3 and shape[2] >= 4 and (shape[0] != shape[1] or shape[1] == shape[2]):
        game.image_layout = board_layout(shape, "chw")
    if game.observe(game.start([0])).terminal[0]:
        raise InputError(f"The game {name} has no legal action at its start.")
    attributes, deadline = _attribute_text(source), time.thread_time() + _MAX_SECONDS
    outcomes: dict[int, Any] = {}
    first_position = game.start([0])
    for seed, max_moves in enumerate(_TRIAL_MOVES):
        position = game.start([seed])
        _require_unchanged(
            game, first_position, f"In {name}, start() changed a position that it had returned before."
        )
        rng = np.random.default_rng(seed // _GAMES_PER_MOVE_SEED)
        steps = _random_steps(game, position, rng, max_moves, name)
        history = hash(_observed_bytes(game, position))
        for earlier_position, action, outcome in steps:
            if _play(game, earlier_position, action)[1] != outcome:
                game.is_unpredictable = True
                if _attribute_text(source) != attributes:
                    raise InputError(
                        f"{name} keeps part of the game in its own attributes: the same position and action "
                        "led somewhere else. Many games share one object, so keep it all in the position."
                    )
            # If games with the same observed history diverge, their positions hold hidden information.
            if not (game.chance and game.chance.probabilities(earlier_position)[0]):
                history = hash((history, action))
                game.is_unpredictable |= outcomes.setdefault(history, outcome) != outcome
            history = hash((history, outcome))
        if time.thread_time() > deadline and seed > 0:
            break
    return game


def _random_steps(
    game: PythonGame, position: np.ndarray, rng: np.random.Generator, max_moves: int, name: str
) -> list[tuple[np.ndarray, int, Any]]:
    """Return each position of a random game, with the move or the throw there and its outcome."""
    steps: list[tuple[np.ndarray, int, Any]] = []
    deadline = time.thread_time() + _MAX_SECONDS / 4
    while len(steps) < min(max_moves, game.move_limit):
        legal = game.observe(position).legal
        if game.chance and (probabilities := game.chance.probabilities(position)[0]):
            action = int(rng.integers(len(probabilities)))
        elif legal.any():
            action = int(sample_legal_actions(legal, rng)[0])
        else:
            break
        _require_name(game, position, action, name)
        next_position, outcome = _play(game, position, action)
        _require_unchanged(game, position, f"In {name}, play() changed the position it was given.")
        steps.append((position, action, outcome))
        position = next_position
        if time.thread_time() > deadline:
            break
    return steps


def _play(game: PythonGame, position: np.ndarray, action: int) -> tuple[np.ndarray, Any]:
    """Return the next position, and the outcome of the move in a form that can be compared and hashed."""
    next_position, reward = (game.chance.branch if game.chance else game.play)(position, np.array([action]))
    odds = tuple(game.chance.probabilities(next_position)[0]) if game.chance else ()
    return next_position, (_observed_bytes(game, next_position), float(reward[0]), odds)


def _require_name(game: PythonGame, position: np.ndarray, index: int, name: str) -> None:
    """Raise InputError if the position is a chance node, and the game cannot name its outcome `index`."""
    if outcomes := position[0].outcomes:
        try:
            game.edge_name(position[0].position, outcomes[index][0])
        except RunError as error:
            raise InputError(
                f"In {name}, action_name() must also name each chance outcome. {error}"
            ) from None


def _require_unchanged(game: PythonGame, position: np.ndarray, fault: str) -> None:
    """Raise InputError, beginning with `fault`, if a position has been changed since it was returned."""
    if _observed_bytes(game, game.recompute(position)) != _observed_bytes(game, position):
        raise InputError(
            f"{fault} A search comes back to positions, so return a new one: copy it first. What observe() "
            "and legal_actions() give must follow from the position alone."
        )


def _observed_bytes(game: PythonGame, position: np.ndarray) -> bytes:
    return b"".join(column.tobytes() for column in game.observe(position))


def _attribute_text(source: Any) -> str:
    """Return the values of the game object's attributes as text, apart from its random generators."""
    attributes = getattr(source, "__dict__", {})
    return repr([value for value in attributes.values() if not isinstance(value, _GENERATORS)])
