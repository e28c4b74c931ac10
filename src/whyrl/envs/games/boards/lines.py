"""The rules of tic-tac-toe and Connect Four: a straight line wins, and a full board is a draw."""

import numpy as np

from whyrl.envs.games.boards.board import CONNECT_FOUR, OVER, TO_PLAY, Board, rule


@rule
def is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    """Return whether the cell is empty."""
    return position[action] == 0  # In Connect Four this is the top of the column.


@rule
def move(board: Board, position: np.ndarray, action: int) -> float:
    """Place a stone in `position`, and return 1 if it completes a line, or else 0."""
    stone, columns, cell = 1 - 2 * position[TO_PLAY], board.columns, action
    if board.kind == CONNECT_FOUR:
        while cell + columns < board.rows * columns and position[cell + columns] == 0:
            cell += columns
    position[cell] = stone
    position[TO_PLAY] = 1 - position[TO_PLAY]
    winning_length = 4 if board.kind == CONNECT_FOUR else columns
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for direction in (1, -1):
            row, column = cell // columns + direction * down, cell % columns + direction * right
            while (
                0 <= row < board.rows and 0 <= column < columns and position[row * columns + column] == stone
            ):
                length, row, column = length + 1, row + direction * down, column + direction * right
        if length >= winning_length:
            position[OVER] = 1
            return 1.0
    for action in range(board.actions):
        if position[action] == 0:
            return 0.0
    position[OVER] = 1
    return 0.0
