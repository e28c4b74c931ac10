"""The kind of problem that an environment poses. A layer that differs by kind dispatches on `Task.kind`."""

from dataclasses import dataclass
from enum import Enum


class TaskKind(Enum):
    """The kinds of problem that whyrl can train on, score and explain."""

    SINGLE_AGENT = "single-agent task"
    """One agent maximises its return. Puzzles and other one-player games are of this kind too."""

    TURN_BASED_GAME = "turn-based game"
    """Two players move in turn, and one's gain is the other's loss. The agent learns by self-play."""

    REPEATED_MATRIX_GAME = "repeated matrix game"
    """Two players choose at the same time, round after round. The opponent is part of the environment."""


@dataclass(frozen=True)
class Task:
    """The kind of an environment and, for a matrix game, its actions and payoffs."""

    kind: TaskKind
    action_names: tuple[str, ...] = ()
    payoffs: tuple[tuple[float, ...], ...] = ()  # the agent's reward: [its action][the opponent's action]

    @property
    def num_players(self) -> int:
        """The number of players that the agent moves for: 2 in a turn-based game, and otherwise 1."""
        return 2 if self.kind is TaskKind.TURN_BASED_GAME else 1


SINGLE_AGENT_TASK = Task(TaskKind.SINGLE_AGENT)
TURN_BASED_TASK = Task(TaskKind.TURN_BASED_GAME)
