"""`BoardGame`: tic-tac-toe, Connect Four, Hex and Othello at any size, on compiled kernels."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError
from whyrl.core.rules import ObservedPositions, Symmetries
from whyrl.envs.arguments import require_known_arguments, require_whole_number
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games.boards import board_picture, kernels
from whyrl.envs.games.boards.board import (
    CONNECT_FOUR,
    HEX,
    MAX_BOARD_SIZE,
    OTHELLO,
    OVER,
    TICTACTOE,
    TO_PLAY,
    Board,
)
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.game import Game, Grid, board_layout

# name: (kind, default size, smallest size)
_GAMES = {
    "tictactoe": (TICTACTOE, 3, 2),
    "connect-four": (CONNECT_FOUR, 7, 3),
    "hex": (HEX, 7, 2),
    "othello": (OTHELLO, 6, 4),
}
# OpenSpiel's Hex also has letters for stones that are joined to an edge.
_OPENSPIEL_STONES = dict.fromkeys("xyzX", 1) | dict.fromkeys("opqO", -1) | dict.fromkeys(".-", 0)


class BoardGame(Game):
    """A compiled board game.

    An observation has three planes: the mover's stones, the opponent's stones, and whose turn it is.
    """

    players = 2
    seat_names = ("X", "O")

    def __init__(self, board: Board) -> None:
        self.board, self._num_cells = board, board.rows * board.columns
        self.observation_space = spaces.Box(0, 1, (3, board.rows, board.columns), np.uint8)
        self.image_layout = board_layout(self.observation_space.shape, "chw")
        self.action_space = spaces.Discrete(board.actions)
        self.move_limit = 2 * self._num_cells
        self.symmetries = _symmetries(board)
        self.openspiel_name = _openspiel_name(board)
        marks = np.zeros((2, board.rows, board.columns), np.uint8)
        if board.kind == HEX:  # Mark the edges to join, so that transposing the planes swaps the players.
            marks[0, [0, -1]] = marks[1, :, [0, -1]] = 1
        else:
            marks[0] = 1
        self._marks = marks.reshape(2, -1)

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        """Return an initial position for each seed; they are all the same."""
        positions = np.zeros((len(seeds), self._num_cells + 2), np.int8)
        if self.board.kind == OTHELLO:
            side = self.board.rows
            centre_cells = (side // 2 - 1) * (side + 1) + np.array([0, 1, side, side + 1])
            positions[:, centre_cells] = -1, 1, 1, -1
        return positions

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after `action` [batch], and the reward [batch] of each player who moved."""
        return kernels.play(self.board, positions, np.ascontiguousarray(action, np.int64))

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        """Return the planes [batch, 3, rows, columns], the legal actions and the player to move."""
        planes, legal = kernels.observe(self.board, positions, self._marks)
        return ObservedPositions(
            planes.reshape(-1, *self.observation_space.shape), legal, positions[:, TO_PLAY].copy()
        )

    def decisive_moves(self, positions: np.ndarray) -> np.ndarray:
        """Return [batch, actions]: 1 where a move wins at once, and -1 where the reply is known to."""
        return kernels.decisive_moves(self.board, positions)

    def random_rollout(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Play random moves to the end, and return the result [batch] for each position's player to move."""
        return kernels.random_rollout(self.board, positions, rng)

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray:
        """Return the position that an observation shows, as a batch of one."""
        mover_stones, opponent_stones, mark = np.reshape(observation, (3, -1)).astype(np.int8)
        if self.board.kind == OTHELLO:  # Captures and passes hide the turn from a count of the stones.
            player = int(not mark.any())
        else:
            player = int(mover_stones.sum() < opponent_stones.sum())
        return self._position((mover_stones - opponent_stones) * (1 - 2 * player), player)

    def native_position(self, position: np.ndarray) -> None:
        """Return None, since the observation alone determines the position."""

    def from_openspiel(self, state: Any) -> np.ndarray:
        """Return the position of an OpenSpiel state, read from its text since it may have no history."""
        lines = str(state).splitlines()
        if self.board.kind == OTHELLO:
            lines = [line for line in lines if line[:1].isdigit()]
        cells = [_OPENSPIEL_STONES[letter] for letter in "".join(lines) if letter in _OPENSPIEL_STONES]
        return self._position(np.array(cells), state.current_player())

    def action_name(self, position: np.ndarray, action: int) -> str:
        """Return a column number in Connect Four, and otherwise a cell such as "b3", or "pass"."""
        if self.board.kind == CONNECT_FOUR:
            return str(action + 1)
        row, column = divmod(action, self.board.columns)
        return "pass" if action == self._num_cells else f"{ascii_lowercase[column]}{row + 1}"

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        """Return the board as text in rich's markup, with the stone placed since `last` highlighted."""
        cells = self._cells(position)
        just_placed = np.zeros(cells.shape, bool) if last is None else (self._cells(last) == 0) & (cells != 0)
        legal_cells = np.zeros(cells.shape, bool)
        if self.board.kind == OTHELLO:
            legal_cells = self.observe(position).legal[0, :-1].reshape(cells.shape)
        return board_picture.as_text(self.board.kind, cells, just_placed=just_placed, legal_cells=legal_cells)

    def draw(self, position: np.ndarray) -> np.ndarray:
        """Return a picture of the board, [height, width, 3] uint8."""
        return board_picture.as_pixels(self.board.kind, self._cells(position))

    def grid(self, position: np.ndarray) -> Grid:
        """Return the stones, and the move of each cell."""
        cells, has_gravity = self._cells(position), self.board.kind == CONNECT_FOUR
        actions = np.arange(cells.size).reshape(cells.shape) % self.board.actions
        return Grid(cells, actions, self.board.kind == HEX, has_gravity, self.board.kind == OTHELLO)

    def _cells(self, position: np.ndarray) -> np.ndarray:
        return position[0, : self._num_cells].reshape(self.board.rows, self.board.columns)

    def _position(self, cells: np.ndarray, player: int) -> np.ndarray:
        position = np.empty((1, self._num_cells + 2), np.int8)
        position[0, : self._num_cells], position[0, TO_PLAY], position[0, OVER] = cells, player, 0
        return position


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of a built-in board game, of the size that `args` give."""
    return game_factory(name, _board_game(name, args), max_episode_steps)


def _board_game(name: str, args: dict[str, Any]) -> BoardGame:
    kind, default_size, min_size = _GAMES[name]
    known_args = ["boardsize", "rows"] if kind == CONNECT_FOUR else ["boardsize"]
    require_known_arguments(name, args, known_args)
    for key, value in args.items():
        require_whole_number(f"The {key} of {name}", value, 2 if key == "rows" else min_size, MAX_BOARD_SIZE)
    side = args.get("boardsize", default_size)
    if kind == OTHELLO and side % 2:
        raise InputError(f"The boardsize of othello should be even, to give it a centre, not {side}.")
    if kind == CONNECT_FOUR:
        return BoardGame(Board(kind, args.get("rows", side - 1), side, side))
    num_pass_actions = 1 if kind == OTHELLO else 0
    return BoardGame(Board(kind, side, side, side * side + num_pass_actions))


def _symmetries(board: Board) -> Symmetries:
    """Return the rotations and reflections that leave the game's rules unchanged."""
    num_cells = board.rows * board.columns
    grid = np.arange(num_cells).reshape(board.rows, board.columns)
    if board.kind == CONNECT_FOUR:
        views = [grid, grid[:, ::-1]]
    else:
        quarter_turns = range(0, 4, 2 if board.kind == HEX else 1)
        views = [np.rot90(view, turn) for view in (grid, grid.T) for turn in quarter_turns]
    cell_orders = np.array([view.ravel() for view in views])
    with_pass = np.column_stack((cell_orders, np.full(len(cell_orders), num_cells)))
    return Symmetries(
        np.hstack([cell_orders + plane * num_cells for plane in range(3)]), with_pass[:, : board.actions]
    )


def _openspiel_name(board: Board) -> str | None:
    side = board.columns
    return {
        TICTACTOE: "tic_tac_toe" if side == 3 else f"mnk(m={side},n={side},k={side})",
        CONNECT_FOUR: f"connect_four(rows={board.rows},columns={side})",
        HEX: f"hex(board_size={side})",
        OTHELLO: "othello" if side == 8 else None,
    }[board.kind]
