"""Small games in plain Python, both valid and broken."""

import numpy as np


class TwoInARow:
    """Seat 0 moves twice running, then seat 1 once, and each move pays the mover on the way.

    Seat 0's best line is 1 then 0, for -1 + 4, after which seat 1 can take only 1. Taking 2 at once lets
    seat 1 take 5.
    """

    action_count = 2
    PAY = {(0,): 2, (1,): -1, (0, 0): 0, (0, 1): 1, (1, 0): 4, (1, 1): 0}

    def start(self):
        return ()

    def to_play(self, moves):
        return int(len(moves) == 2)

    def legal_actions(self, moves):
        return [0, 1] if len(moves) < 3 else []

    def play(self, moves, action):
        moves = (*moves, action)
        return moves, self.PAY.get(moves, action * (1 if moves[0] else 5))

    def observe(self, moves):
        return [2 * move - 1 for move in moves] + [0] * (3 - len(moves))


class Shuffle:
    """Two players push a token to and fro for ever."""

    action_count = 2
    move_limit = 12

    def start(self):
        return 0, 0

    def to_play(self, position):
        return position[1]

    def legal_actions(self, position):
        return [0, 1]

    def play(self, position, action):
        return (action, 1 - position[1]), 0

    def observe(self, position):
        return position

    def show(self, position):
        return "[red]not markup[/red] :smile:"

    def symmetries(self, observation, policy):
        return [(observation, policy[::-1])]


class LongWalk:
    """Seat 0 wins on the last move, whatever is played."""

    action_count = 2
    MOVES = 1501

    def start(self):
        return 0

    def to_play(self, num_moves):
        return num_moves % 2

    def legal_actions(self, num_moves):
        return [0, 1] if num_moves < self.MOVES else []

    def play(self, num_moves, action):
        return num_moves + 1, float(num_moves + 1 == self.MOVES)

    def observe(self, num_moves):
        return [num_moves / self.MOVES]


class ChangesItsPosition(Shuffle):
    def start(self):
        return [0, 0]

    def play(self, position, action):
        position[1] = 1 - position[1]
        return position, 0


class ForgetsTheReward(Shuffle):
    def play(self, position, action):
        return [action, 1 - position[1]]


class ListsAMask(Shuffle):
    def legal_actions(self, position):
        return [True, True]


class SeatsAreSigns(Shuffle):
    def to_play(self, position):
        return 1 - 2 * position[1]


class ThreePlayers(Shuffle):
    players = 3


class Raises(Shuffle):
    def play(self, position, action):
        return {}[action]


class NoObserve:
    action_count = 1
    start = legal_actions = play = to_play = None


def last_legal(observation, action_mask):
    return int(np.flatnonzero(action_mask)[-1])


def always_zero(observation):
    return 0
