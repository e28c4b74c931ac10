"""How each kind of task is played, in the terminal and in a tournament."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from whyrl.core.task import TaskKind
from whyrl.play.entrants import Entrant
from whyrl.play.sessions.matrix_game import play_matrix_game
from whyrl.play.sessions.setup import SessionSetup
from whyrl.play.sessions.single_agent import play_single_agent
from whyrl.play.sessions.turn_based import play_turn_based
from whyrl.play.tournament_games import TournamentConfig, play_matrix_game_match, play_turn_based_match
from whyrl.rollout.matches import Match


class TaskPlay(NamedTuple):
    """The functions that play one kind of task."""

    play_session: Callable[[SessionSetup], dict[str, Any]]
    play_match: Callable[[TournamentConfig, Sequence[Entrant], Sequence[int]], Match] | None = None
    reports_return: bool = False  # whether a match's mean return says more than its wins and losses

    @property
    def has_opponent(self) -> bool:
        """Whether two players take part."""
        return self.play_match is not None


PLAY = {
    TaskKind.SINGLE_AGENT: TaskPlay(play_single_agent),
    TaskKind.TURN_BASED_GAME: TaskPlay(play_turn_based, play_turn_based_match),
    TaskKind.REPEATED_MATRIX_GAME: TaskPlay(play_matrix_game, play_matrix_game_match, reports_return=True),
}
