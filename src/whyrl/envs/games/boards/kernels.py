"""Numba kernels that apply a board game's rules to a batch of positions."""

import numpy as np
from numba import njit

from whyrl.envs.games.boards import hex, lines, othello
from whyrl.envs.games.boards.board import HEX, OTHELLO, OVER, TO_PLAY, Board, rule


@rule
def _is_legal(board: Board, position: np.ndarray, action: int) -> bool:
    if position[OVER]:
        return False
    if board.kind == OTHELLO:
        return othello.is_legal(board, position, action)
    if board.kind == HEX:
        return hex.is_legal(board, position, action)
    return lines.is_legal(board, position, action)


@rule
def _move(board: Board, position: np.ndarray, action: int, scratch: np.ndarray) -> float:
    if board.kind == OTHELLO:
        return othello.move(board, position, action)
    if board.kind == HEX:
        return hex.move(board, position, action, scratch)
    return lines.move(board, position, action)


@njit(cache=True)
def play(board: Board, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions after `action` [batch], and the reward [batch] of each player who moved."""
    next_positions, reward = positions.copy(), np.empty(len(positions))
    scratch = np.empty(positions.shape[1], np.int64)
    for row in range(len(next_positions)):
        if not (0 <= action[row] < board.actions and _is_legal(board, next_positions[row], action[row])):
            raise ValueError("An illegal move reached the rules.")
        reward[row] = _move(board, next_positions[row], action[row], scratch)
    return next_positions, reward


@njit(cache=True)
def observe(board: Board, positions: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes [batch, 3, cells] and the legal actions [batch, actions] of each position.

    The planes are the mover's stones, the opponent's stones, and the mover's row of `marks` [2, cells].
    """
    cells = board.rows * board.columns
    planes = np.empty((len(positions), 3, cells), np.uint8)
    legal = np.empty((len(positions), board.actions), np.bool_)
    for row in range(len(positions)):
        position = positions[row]
        stone = 1 - 2 * position[TO_PLAY]
        for cell in range(cells):
            planes[row, 0, cell], planes[row, 1, cell] = position[cell] == stone, position[cell] == -stone
            planes[row, 2, cell] = marks[position[TO_PLAY], cell]
        for action in range(board.actions):
            legal[row, action] = _is_legal(board, position, action)
    return planes, legal


@njit(cache=True)
def decisive_moves(board: Board, positions: np.ndarray) -> np.ndarray:
    """Return [batch, actions]: 1 where a move wins at once, -1 where the reply can, and otherwise 0.

    Hex and Othello get no -1, because trying every reply there costs more than a network does.
    """
    results = np.zeros((len(positions), board.actions), np.int8)
    trial, scratch = np.empty(positions.shape[1], np.int8), np.empty(positions.shape[1], np.int64)
    for row in range(len(positions)):
        position = positions[row]
        if board.kind != HEX and board.kind != OTHELLO:
            if not position[OVER]:
                lines.find_results(board, position, results[row])
            continue
        for action in range(board.actions):
            if _is_legal(board, position, action):
                for entry in range(len(trial)):
                    trial[entry] = position[entry]
                results[row, action] = _move(board, trial, action, scratch) > 0
    return results


@njit(cache=True)
def random_rollout(board: Board, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Play random moves to the end, and return the result [batch] for each position's player to move."""
    result, scratch = np.zeros(len(positions)), np.empty(positions.shape[1], np.int64)
    order = np.arange(board.actions)
    for row in range(len(positions)):
        position, tried = positions[row].copy(), 0
        while not position[OVER]:
            # The first legal action of a shuffle is uniformly random, and takes few checks to find.
            pick = tried + int(rng.random() * (board.actions - tried))
            order[tried], order[pick] = order[pick], order[tried]
            action, tried = order[tried], tried + 1
            if _is_legal(board, position, action):
                sign = 1 if position[TO_PLAY] == positions[row, TO_PLAY] else -1
                result[row], tried = sign * _move(board, position, action, scratch), 0
    return result
