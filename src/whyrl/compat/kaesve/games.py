"""Maps the values of kaesve/muzero's `--game` flag to environments."""

from typing import NamedTuple

import gymnasium

from whyrl.core.errors import InputError, did_you_mean, short_repr

DEFAULT_GAME = "gym"
BOARD_SIZE = 6  # kaesve/muzero's default for every board
_BOARD_GAMES = ("hex", "tictactoe", "othello")
_GYMNASIUM_IDS = {"gym": "CartPole-v1", "cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
_PENDULUM_ACTIONS = 15


class Game(NamedTuple):
    """The environment that a `--game` value stands for."""

    env: str
    is_board: bool = False
    action_grid: int | None = None  # how many discrete values its continuous action is discretized into


def parse_game(name: str) -> Game:
    """Return the game for a value such as `hex`, `gym_CartPole-v1` or `atari_Pong`, in any letter case."""
    lowercase = name.lower()
    if lowercase in _BOARD_GAMES:
        return Game(lowercase, is_board=True)
    if lowercase in _GYMNASIUM_IDS:
        return Game(
            _GYMNASIUM_IDS[lowercase], action_grid=_PENDULUM_ACTIONS if lowercase == "pendulum" else None
        )
    prefix, _, env_id = name.partition("_")
    if prefix.lower() == "gym" and env_id:
        if env_id in gymnasium.registry:
            return Game(env_id)
        # kaesve/muzero's own README writes gym_Cartpole-v1.
        in_other_case = (known for known in gymnasium.registry if known.lower() == env_id.lower())
        return Game(next(in_other_case, env_id))
    if prefix.lower() == "atari" and env_id:
        return Game(f"atari:{env_id}")
    names = [*_BOARD_GAMES, *_GYMNASIUM_IDS]
    raise InputError(
        f"There is no game {short_repr(name)}.{did_you_mean(name, names)} --game takes {', '.join(names)}, "
        "gym_ID or atari_NAME. Give any other environment without --game."
    )
