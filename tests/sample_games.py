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


class TinyPig:
    """Pig to 4 with a loaded die, which loses the turn's points on a 0.

    A position is (scores, the turn's points, the player, moves so far, whether the die is in the air). After
    `MOVES` moves the higher score wins.
    """

    action_count, MOVES, DIE = 2, 4, ((0, 0.25), (1, 0.45), (3, 0.3))

    def start(self):
        return (0, 0), 0, 0, 0, False

    def to_play(self, position):
        return position[2]

    def legal_actions(self, position):
        return [0, 1] if position[3] < self.MOVES and max(position[0]) < 4 else []

    def chance_outcomes(self, position):
        return self.DIE if position[4] else []

    def play(self, position, action):
        scores, turn, player, moves, is_throwing = position
        if not is_throwing and action == 0:
            return (scores, turn, player, moves, True), 0
        if is_throwing and action:
            after = scores, turn + action, player, moves + 1, False
        else:
            kept = 0 if is_throwing else turn
            scores = tuple(score + kept * (seat == player) for seat, score in enumerate(scores))
            after = scores, 0, 1 - player, moves + 1, False
        lead = scores[player] - scores[1 - player]
        return after, 0 if self.legal_actions(after) else int(np.sign(lead))

    def observe(self, position):
        scores, turn, player, moves, _ = position
        return np.array([scores[player], scores[1 - player], turn, moves]) / 4

    def action_name(self, position, action):
        return f"die {action}" if position[4] else ("throw", "hold")[action]


class CallTheCoin:
    """One player calls a coin that shows heads (1) in 60% of throws, and wins 1 or loses 1."""

    players, action_count = 1, 2

    def start(self):
        return ()

    def legal_actions(self, position):
        return [] if position else [0, 1]

    def chance_outcomes(self, position):
        return [(0, 0.4), (1, 0.6)] if len(position) == 1 else []

    def play(self, position, action):
        return (*position, action), (1 if action == position[0] else -1) if position else 0

    def observe(self, position):
        return [*position, -1, -1][:2]
