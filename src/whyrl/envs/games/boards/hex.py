"""The rules of Hex, with no swap rule. The first player joins top to bottom, the second left to right."""

import numpy as np

from whyrl.envs.games.boards.board import OVER, TO_PLAY, Board, rule


@rule
def is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    """Return whether the cell is empty."""
    return position[action] == 0


@rule
def move(board: Board, position: np.ndarray, action: int, queue: np.ndarray) -> float:
    """Place a stone in `position`, and return 1 if its group joins the mover's two edges, or else 0.

    The group is found by a flood fill. Its cells are marked by doubling their values, and then put back.
    """
    side, player = board.rows, position[TO_PLAY]
    stone = 1 - 2 * player
    position[action], queue[0] = 2 * stone, action
    num_visited, num_queued, nearest, furthest = 0, 1, side, -1
    while num_visited < num_queued:
        row, column = queue[num_visited] // side, queue[num_visited] % side
        num_visited += 1
        progress = column if player else row
        nearest, furthest = min(nearest, progress), max(furthest, progress)
        for down, right in ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0)):
            cell = (row + down) * side + column + right
            if 0 <= row + down < side and 0 <= column + right < side and position[cell] == stone:
                position[cell], queue[num_queued] = 2 * stone, cell
                num_queued += 1
    for index in range(num_queued):
        position[queue[index]] = stone
    position[TO_PLAY] = 1 - player
    position[OVER] = nearest == 0 and furthest == side - 1
    return float(position[OVER])
