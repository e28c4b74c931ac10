"""The positions of a game in plain Python, as the batched rules hold them."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import InputError, RunError, describe_exception
from whyrl.envs.games.dice import Dice


class CachedPosition(NamedTuple):
    """A position of the wrapped game, with its observation, legal actions and player to move."""

    position: Any
    observation: Any
    legal: np.ndarray  # [actions] bool
    to_play: int
    # The rest is for a game with chance.
    outcomes: Sequence[tuple[Any, float]] = ()  # with their probabilities, if this is a chance node
    dice: Dice | None = None
    throws: int = 0  # that the dice have made so far
    events: Sequence[tuple[Any, Any]] = ()  # each chance node since the last move, and its outcome


@contextlib.contextmanager
def reporting_game_errors(name: str) -> Iterator[None]:
    """Turn an exception from the user's game into a RunError that names the game and the line."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"The game {name} raised an error. {describe_exception(error)}") from error


def object_array(items: list[Any]) -> np.ndarray:
    """Return a batch of positions."""
    return np.fromiter(items, object, len(items))
