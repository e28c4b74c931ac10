"""A person as an entrant of a tournament."""

from typing import Any

import numpy as np

from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError, RunError
from whyrl.core.rules import PlanningState
from whyrl.envs.games.game import Game
from whyrl.play.terminal import Quit, Terminal, parse_move
from whyrl.players.games import Contender


class AskedContender(Contender):
    """The games of a match go on side by side, so each question shows its board."""

    def __init__(self, game: Game) -> None:
        self._game, self._terminal = game, Terminal()

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        return np.array(
            [self._ask(one) for one in np.split(planning_state.positions, len(planning_state.positions))]
        )

    def _ask(self, position: np.ndarray) -> int:
        game, observed = self._game, self._game.observe(position)
        names = {
            action: game.action_name(position, action)
            for action in np.flatnonzero(observed.legal[0]).tolist()
        }
        self._terminal.print_markup(game.show(position, None))
        while (
            action := parse_move(_answer(self._terminal, f"{game.seat_names[observed.to_play[0]]}: "), names)
        ) is None:
            self._terminal.print(f"The moves are: {', '.join(names.values())}.")
        return action


def ask_for_action(observation: Any, action_mask: Any = None) -> Any:
    terminal = Terminal()
    terminal.print(f"observation {observation}" + f", mask {action_mask}" * (action_mask is not None))
    while True:
        try:
            action = parse_assignments([f"action={_answer(terminal, 'action: ')}"])["action"]
        except InputError:
            action = None
        if isinstance(action, int | float | list | dict):
            return action
        terminal.print("Type a number, or a list such as [0.5, 1].")


def _answer(terminal: Terminal, prompt: str) -> str:
    try:
        return terminal.ask(prompt)
    except Quit:
        raise RunError("The human has left, so the tournament cannot be finished.") from None
