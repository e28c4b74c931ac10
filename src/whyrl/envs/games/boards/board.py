"""The description of a compiled board game, and the layout of its positions.

A position is an int8 array: one cell for each square, row by row from the top (1 for the first player, -1 for
the second), then the player to move, then 1 if the game is over. Actions are numbered as in OpenSpiel.
"""

from typing import NamedTuple

from whyrl.system.jit import njit_without_allocation

TO_PLAY, OVER = -2, -1  # indices into a position
TICTACTOE, CONNECT_FOUR, HEX, OTHELLO = range(4)
MAX_BOARD_SIZE = 19

rule = njit_without_allocation(cache=True, error_model="numpy")
"""Compiles a function of a game's rules, which must allocate no array."""


class Board(NamedTuple):
    """The kind and size of a board game, in a form that Numba kernels can take."""

    kind: int  # TICTACTOE, CONNECT_FOUR, HEX or OTHELLO
    rows: int
    columns: int
    actions: int  # the number of actions
