"""Hex with no swap. The first player joins top to bottom, and the second left to right."""

import numpy as np

from whyrl.envs.games.boards.board import OVER, TO_PLAY, Board, rule


@rule
def is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    return position[action] == 0


@rule
def move(board: Board, position: np.ndarray, action: int, queue: np.ndarray) -> float:
    """Floods the new stone's group. Its cells are marked by doubling them, and then put back."""
    side, seat = board.rows, position[TO_PLAY]
    stone = 1 - 2 * seat
    position[action], queue[0] = 2 * stone, action
    done, queued, nearest, furthest = 0, 1, side, -1
    while done < queued:
        row, column = queue[done] // side, queue[done] % side
        done += 1
        progress = column if seat else row
        nearest, furthest = min(nearest, progress), max(furthest, progress)
        for down, right in ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0)):
            cell = (row + down) * side + column + right
            if 0 <= row + down < side and 0 <= column + right < side and position[cell] == stone:
                position[cell], queue[queued] = 2 * stone, cell
                queued += 1
    for index in range(queued):
        position[queue[index]] = stone
    position[TO_PLAY] = 1 - seat
    position[OVER] = nearest == 0 and furthest == side - 1
    return float(position[OVER])
