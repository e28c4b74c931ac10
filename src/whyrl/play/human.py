"""A person as an entrant of a tournament."""

from typing import Any

import numpy as np

from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError, RunError
from whyrl.core.records import View
from whyrl.envs.games.game import Game
from whyrl.play.terminal import Quit, Terminal, parse_move
from whyrl.players.games import planning_state_of, split_positions


class HumanGamePolicy:
    """Asks a person for moves. The games of a match run side by side, so each question shows its board."""

    def __init__(self, game: Game) -> None:
        self._game, self._terminal = game, Terminal()

    def act(self, view: View) -> np.ndarray:
        """Return the move that the person types for each game."""
        positions = split_positions(planning_state_of(view).positions)
        return np.array([[self._ask(position)] for position in positions])

    def _ask(self, position: np.ndarray) -> int:
        names = legal_move_names(self._game, position)
        prompt = f"{self._game.seat_names[self._game.observe(position).to_play[0]]}: "
        self._terminal.print_markup(self._game.show(position, None))
        while True:
            action = parse_move(_read_line(self._terminal, prompt), names)
            if action is not None:
                return action
            self._terminal.print(f"The moves are: {', '.join(names.values())}.")


def legal_move_names(game: Game, position: np.ndarray) -> dict[int, str]:
    """Return the name of each legal move in a position, which is a batch of one."""
    legal = np.flatnonzero(game.observe(position).legal[0]).tolist()
    return {action: game.action_name(position, action) for action in legal}


def ask_for_action(observation: Any, action_mask: Any = None) -> Any:
    """Show a person an observation, and return the action that they type."""
    terminal = Terminal()
    mask_text = "" if action_mask is None else f", mask {action_mask}"
    terminal.print(f"observation {observation}{mask_text}")
    while True:
        try:
            action = parse_assignments([f"action={_read_line(terminal, 'action: ')}"])["action"]
        except InputError:
            action = None
        if isinstance(action, int | float | list | dict):
            return action
        terminal.print("Type a number, or a list such as [0.5, 1].")


def _read_line(terminal: Terminal, prompt: str) -> str:
    try:
        return terminal.ask(prompt)
    except Quit:
        raise RunError("The human has left, so the tournament cannot be finished.") from None
