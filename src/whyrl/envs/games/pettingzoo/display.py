"""Shows a PettingZoo position: as the environment renders it, as a grid of stones, or as observed."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games.pettingzoo.aec_game import AECGame, Position


class Display:
    """Shows the positions of one game as text and as pictures."""

    def __init__(self, game: AECGame, source: EnvFactory, *, same_for_both_seats: bool) -> None:
        self._source, self._action_count = source, game.action_count
        self._same_for_both_seats = same_for_both_seats
        self._render_modes = getattr(game.replayed(()), "metadata", {}).get("render_modes", ())
        start = game.start()
        self._first_plane = _plane_of_first_stone(start, game.play(start, start.legal[0])[0])

    def text(self, position: Position) -> str:
        """Return the game's own text, or else a board with X for seat 0, or else the observation."""
        if text := self._rendered(position, "ansi"):
            return text
        board = position.observation
        if self._first_plane is None:
            return str(board)
        plane = self._first_plane if self._same_for_both_seats or position.seat else 1 - self._first_plane
        cells = np.where(board[..., plane], "X", np.where(board[..., 1 - plane], "O", "."))
        return _grid(cells, self._action_count)

    def picture(self, position: Position) -> np.ndarray | None:
        """Return the game's own picture, [height, width, 3], if it has one."""
        return self._rendered(position, "rgb_array")

    def _rendered(self, position: Position, mode: str) -> Any:
        """Replay the position in a new environment with this render mode, and return what it renders."""
        if mode not in self._render_modes:
            return None
        args = self._source.args | {"render_mode": mode}
        try:
            env = replace(self._source, args=args, takes_render_mode=False).construct(render=True)
        except InputError:  # It is an instance, or its constructor takes no render_mode.
            return None
        with contextlib.closing(env):
            env.reset(seed=0)
            for move in position.moves:
                env.step(move)
            return env.render()


def _plane_of_first_stone(start: Position, after: Position) -> int | None:
    """Return the plane, 0 or 1, in which seat 1 sees seat 0's stones, if this is a game of placing them."""
    empty, board = start.observation, after.observation
    if np.ndim(board) != 3 or board.shape[2] < 2 or empty[..., :2].any() or after.seat != 1:
        return None
    counts = board[..., :2].sum((0, 1)).tolist()
    return counts.index(1) if sorted(counts) == [0, 1] else None


def _grid(cells: np.ndarray, action_count: int) -> str:
    """Return the rows of a board, with the number of the action beside each column or row."""
    rows, columns = cells.shape
    lines = [" ".join(f"{cell:>2}" for cell in row) for row in cells]
    if action_count == columns:
        return "\n".join([" ".join(f"{column:>2}" for column in range(columns)), *lines])
    if action_count - rows * columns in (0, 1):  # with or without a pass
        lines = [f"{line}   {row * columns}-{(row + 1) * columns - 1}" for row, line in enumerate(lines)]
    return "\n".join(lines)
