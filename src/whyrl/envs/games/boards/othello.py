"""The rules of Othello. The last action passes, and is legal only if no other is. Equal discs draw."""

import numpy as np

from whyrl.envs.games.boards.board import OVER, TO_PLAY, Board, rule

_DIRECTIONS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


@rule
def _num_flipped(side: int, position: np.ndarray, stone: int, cell: int, down: int, right: int) -> int:
    """Return how many discs a stone on `cell` would flip in one direction."""
    row, column, count = cell // side + down, cell % side + right, 0
    while 0 <= row < side and 0 <= column < side:
        if position[row * side + column] != -stone:
            return count if position[row * side + column] == stone else 0
        row, column, count = row + down, column + right, count + 1
    return 0


@rule
def _can_place(side: int, position: np.ndarray, stone: int, cell: int) -> bool:
    if position[cell] == 0:
        for down, right in _DIRECTIONS:
            if _num_flipped(side, position, stone, cell, down, right):
                return True
    return False


@rule
def _must_pass(side: int, position: np.ndarray, stone: int) -> bool:
    cell = 0
    while cell < side * side and not _can_place(side, position, stone, cell):
        cell += 1
    return cell == side * side


@rule
def is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    """Return whether a stone there would flip a disc, or, for a pass, whether no stone would."""
    stone = 1 - 2 * position[TO_PLAY]
    if action == board.actions - 1:
        return _must_pass(board.rows, position, stone)
    return _can_place(board.rows, position, stone, action)


@rule
def move(board: Board, position: np.ndarray, action: int) -> float:
    """Play a move in `position`, and return the mover's result (1, 0 or -1) if the game ends, or else 0."""
    side, stone = board.rows, 1 - 2 * position[TO_PLAY]
    if action < side * side:
        for down, right in _DIRECTIONS:
            for distance in range(1, _num_flipped(side, position, stone, action, down, right) + 1):
                position[action + distance * (down * side + right)] = stone
        position[action] = stone
    position[TO_PLAY] = 1 - position[TO_PLAY]
    if not (_must_pass(side, position, -stone) and _must_pass(side, position, stone)):
        return 0.0
    position[OVER], lead = 1, 0
    for cell in range(side * side):
        lead += stone * position[cell]
    return float(np.sign(lead))
