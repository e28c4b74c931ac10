"""Random games of a user's Python game, which find the faults that would spoil a search in silence."""

import random
import time
from typing import Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.rules import sample_legal_actions
from whyrl.envs.games.game import board_layout
from whyrl.envs.games.python_game import PythonGame

ONLY_PERFECT_INFORMATION = (
    "whyrl takes two-player games that are deterministic and of perfect information, since a search would "
    "see the coming dice or the hidden cards."
)
_TRIAL_MOVES = [500] * 4 + [25] * 28  # for each game
_SEEDS_ALIKE = 4  # So many games in a row choose the same moves, to compare their seeds.
_MOST_SECONDS = 1.0
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


def validated_game(source: Any, name: str) -> PythonGame:
    """Return the user's game with `has_chance` set, or refuse it."""
    game = PythonGame(source, name)
    shape = game.observation_space.shape
    # The manual asks for planes first. A shape that plainly has them last is left to the general guess.
    if len(shape) == 3 and shape[2] >= 4 and (shape[0] != shape[1] or shape[1] == shape[2]):
        game.image_layout = board_layout(shape, "chw")
    if game.observe(game.start([0])).terminal[0]:
        raise InputError(f"The game {name} has no legal action at its start.")
    attributes, deadline = _attributes(source), time.thread_time() + _MOST_SECONDS
    outcomes: dict[int, Any] = {}
    first = game.start([0])
    for seed, most_moves in enumerate(_TRIAL_MOVES):
        position = game.start([seed])
        _require_unchanged(game, first, f"In {name}, start() changed a position that it had returned before.")
        steps = _random_steps(game, position, np.random.default_rng(seed // _SEEDS_ALIKE), most_moves, name)
        history = hash(_view(game, position))
        for before, action, outcome in steps:
            if _play(game, before, action)[1] != outcome:
                game.is_stochastic = True
                if _attributes(source) != attributes:
                    raise InputError(
                        f"{name} keeps part of the game in its own attributes: the same position and action "
                        "led somewhere else. Many games share one object, so keep it all in the position."
                    )
            # If games that looked alike part ways, their positions hold dice or cards that are not observed.
            history = hash((history, action))
            game.is_stochastic |= outcomes.setdefault(history, outcome) != outcome
            history = hash((history, outcome))
        if time.thread_time() > deadline and seed:
            break
    return game


def _random_steps(
    game: PythonGame, position: np.ndarray, rng: np.random.Generator, most_moves: int, name: str
) -> list[tuple[np.ndarray, int, Any]]:
    """Return each position of a random game, with the action taken there and its outcome."""
    steps: list[tuple[np.ndarray, int, Any]] = []
    deadline = time.thread_time() + _MOST_SECONDS / 4
    while len(steps) < min(most_moves, game.move_limit) and (legal := game.observe(position).legal).any():
        action = int(sample_legal_actions(legal, rng)[0])
        reached, outcome = _play(game, position, action)
        _require_unchanged(game, position, f"In {name}, play() changed the position it was given.")
        steps.append((position, action, outcome))
        position = reached
        if time.thread_time() > deadline:
            break
    return steps


def _play(game: PythonGame, position: np.ndarray, action: int) -> tuple[np.ndarray, Any]:
    reached, reward = game.play(position, np.array([action]))
    return reached, (_view(game, reached), float(reward[0]))


def _require_unchanged(game: PythonGame, position: np.ndarray, fault: str) -> None:
    if _view(game, game.recompute(position)) != _view(game, position):
        raise InputError(
            f"{fault} A search comes back to positions, so return a new one: copy it first. What observe() "
            "and legal_actions() give must follow from the position alone."
        )


def _view(game: PythonGame, position: np.ndarray) -> bytes:
    return b"".join(column.tobytes() for column in game.observe(position))


def _attributes(source: Any) -> str:
    own = getattr(source, "__dict__", {})
    return repr([value for value in own.values() if not isinstance(value, _GENERATORS)])
