"""A game of your own, in plain Python.

whyrl check examples/race.py:Race
whyrl train alphazero examples/race.py:Race --steps 20000 --out runs/race
whyrl play examples/race.py:Race --p1 human --p2 runs/race
"""

import numpy as np

Position = tuple[int, int]  # the count so far, and the seat to move


class Race:
    """The players take turns to add 1, 2 or 3 to a count. Whoever reaches the goal wins."""

    players = 2
    action_count = 3

    def __init__(self, goal: int = 21) -> None:
        self.goal = goal

    def start(self) -> Position:
        """Return the first position."""
        return 0, 0

    def to_play(self, position: Position) -> int:
        """Return the seat whose turn it is."""
        return position[1]

    def legal_actions(self, position: Position) -> list[int]:
        """Return the actions that do not pass the goal. There are none once the game is over."""
        return [action for action in range(3) if position[0] + action < self.goal]

    def play(self, position: Position, action: int) -> tuple[Position, float]:
        """Return the next position, and the reward of the player who moved."""
        count = position[0] + action + 1
        return (count, 1 - position[1]), float(count == self.goal)

    def observe(self, position: Position) -> np.ndarray:
        """Return what the network sees, which is the count as a one-hot vector."""
        return np.arange(self.goal + 1) == position[0]

    def show(self, position: Position) -> str:
        """Return the position as text, for a person who plays."""
        return f"The count is {position[0]} of {self.goal}."

    def action_name(self, position: Position, action: int) -> str:
        """Return what a person types to take the action."""
        return str(action + 1)
