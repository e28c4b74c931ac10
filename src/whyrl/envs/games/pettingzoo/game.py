"""A PettingZoo game behind the batched rules."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.games.pettingzoo.aec_game import AECGame, Position
from whyrl.envs.games.pettingzoo.display import Display
from whyrl.envs.games.python_game import PythonGame, reporting_game_errors

SEAT_KEY = "seat"


class PettingZooGame(PythonGame):
    """To its user, a position is the list of the moves so far."""

    replays_moves = True

    def __init__(self, game: AECGame, name: str, *, with_seat: bool, display: Display) -> None:
        self._aec, self._with_seat, self._display = game, with_seat, display
        space = game.observation_space
        if with_seat:
            space = spaces.Dict({**_keyed(space), SEAT_KEY: spaces.Discrete(2)})
        super().__init__(game, name, observation_space=space)

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        if position is None:
            return None
        if not isinstance(position, list | tuple):
            raise InputError(f"A position of {self._name} is the list of the moves so far.")
        with reporting_game_errors(self._name):
            reached = self._aec.start()
            for move in position:
                if move not in reached.legal:
                    raise InputError(f"The move {short_repr(move)} is not legal after {list(reached.moves)}.")
                reached, _ = self._aec.play(reached, int(move))
        return super().position_from(None, None, reached)

    def native_position(self, position: np.ndarray) -> list[int]:
        return list(position[0].position.moves)

    def render(self, position: np.ndarray) -> np.ndarray | None:
        return self._display.picture(position[0].position)

    def _observe(self, position: Position) -> Any:
        seen = position.observation
        return {**_keyed(seen), SEAT_KEY: position.seat} if self._with_seat else seen

    def _text(self, position: Position) -> str:
        return self._display.text(position)


def _keyed(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"observation": value}
