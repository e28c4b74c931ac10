"""What defines a compiled board game.

A position is int8: a cell for each square, row by row from the top (1 for the first player, -1 for the
second), then the seat to move, then 1 if the game is over. Actions are numbered as in OpenSpiel.
"""

from typing import NamedTuple

from numba import njit

TO_PLAY, OVER = -2, -1
TICTACTOE, CONNECT_FOUR, HEX, OTHELLO = range(4)
MAX_BOARD_SIZE = 19

rule = njit(cache=True, error_model="numpy", _nrt=False)  # Rules allocate nothing.


class Board(NamedTuple):
    kind: int
    rows: int
    columns: int
    actions: int
