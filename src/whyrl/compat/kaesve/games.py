"""What `--game` calls our environments."""

from typing import NamedTuple

import gymnasium

from whyrl.core.errors import InputError, did_you_mean, short_repr

DEFAULT_GAME = "gym"
BOARD_SIZE = 6  # theirs, for every board
_BOARDS = ("hex", "tictactoe", "othello")
_OTHERS = {"gym": "CartPole-v1", "cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}


class Game(NamedTuple):
    env: str
    is_board: bool = False
    action_grid: int | None = None


def parse_game(name: str) -> Game:
    lower = name.lower()
    if lower in _BOARDS:
        return Game(lower, is_board=True)
    if lower in _OTHERS:
        return Game(_OTHERS[lower], action_grid=15 if lower == "pendulum" else None)
    kind, _, rest = name.partition("_")
    if kind.lower() == "gym" and rest:  # Their own README writes gym_Cartpole-v1.
        alike = (known for known in gymnasium.registry if known.lower() == rest.lower())
        return Game(rest if rest in gymnasium.registry else next(alike, rest))
    if kind.lower() == "atari" and rest:
        return Game(f"atari:{rest}")
    known = [*_BOARDS, *_OTHERS]
    raise InputError(
        f"There is no game {short_repr(name)}.{did_you_mean(name, known)} --game takes {', '.join(known)}, gym_ID "
        "or atari_NAME. Give any other environment without --game."
    )
