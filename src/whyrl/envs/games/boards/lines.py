"""The rules of tic-tac-toe and Connect Four: a straight line wins, and a full board is a draw."""

import numpy as np

from whyrl.envs.games.boards.board import CONNECT_FOUR, OVER, TO_PLAY, Board, rule


@rule
def is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    """Return whether the cell is empty."""
    return position[action] == 0  # In Connect Four this is the top of the column.


@rule
def _landing_cell(board: Board, position: np.ndarray, action: int) -> int:
    cell = action
    if board.kind == CONNECT_FOUR:
        while cell + board.columns < board.rows * board.columns and position[cell + board.columns] == 0:
            cell += board.columns
    return cell


@rule
def _completes_line(board: Board, position: np.ndarray, cell: int, stone: int) -> bool:
    columns = board.columns
    winning_length = 4 if board.kind == CONNECT_FOUR else columns
    cell_row, cell_column = divmod(cell, columns)
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for direction in (1, -1):
            row, column = cell_row + direction * down, cell_column + direction * right
            while (
                0 <= row < board.rows and 0 <= column < columns and position[row * columns + column] == stone
            ):
                length, row, column = length + 1, row + direction * down, column + direction * right
        if length >= winning_length:
            return True
    return False


@rule
def move(board: Board, position: np.ndarray, action: int) -> float:
    """Place a stone in `position`, and return 1 if it completes a line, or else 0."""
    stone, cell = 1 - 2 * position[TO_PLAY], _landing_cell(board, position, action)
    position[cell] = stone
    position[TO_PLAY] = 1 - position[TO_PLAY]
    if _completes_line(board, position, cell, stone):
        position[OVER] = 1
        return 1.0
    for action in range(board.actions):
        if position[action] == 0:
            return 0.0
    position[OVER] = 1
    return 0.0


@rule
def find_results(board: Board, position: np.ndarray, results: np.ndarray) -> None:
    """Set `results` [actions] to 1 where a move wins at once, and to -1 where the reply to it can."""
    stone, num_threats, threat = 1 - 2 * position[TO_PLAY], 0, -1
    for action in range(board.actions):
        if position[action] == 0:
            cell = _landing_cell(board, position, action)
            if _completes_line(board, position, cell, -stone):
                num_threats, threat = num_threats + 1, action
            above = cell - board.columns if board.kind == CONNECT_FOUR else -1
            if _completes_line(board, position, cell, stone):
                results[action] = 1
            elif above >= 0 and _completes_line(board, position, above, -stone):
                results[action] = -1
    for action in range(board.actions):
        if position[action] == 0 and results[action] == 0 and num_threats > (action == threat):
            results[action] = -1
