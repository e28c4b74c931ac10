"""A person as an entrant of a tournament."""

from typing import Any

import numpy as np

from whyrl.core.config_files import parse_assignments
from whyrl.core.errors import InputError, RunError
from whyrl.core.rules import Situation
from whyrl.envs.games.game import Game
from whyrl.play.terminal import Quit, Terminal, read_move
from whyrl.rollout.contenders import Contender


class AskedContender(Contender):
    """The games of a match go on side by side, so each question shows its board."""

    def __init__(self, game: Game) -> None:
        self._game, self._terminal = game, Terminal()

    def choose(self, situation: Situation) -> np.ndarray:
        return np.array([self._ask(one) for one in np.split(situation.positions, len(situation.positions))])

    def _ask(self, position: np.ndarray) -> int:
        game, sight = self._game, self._game.see(position)
        names = {
            action: game.action_name(position, action) for action in np.flatnonzero(sight.legal[0]).tolist()
        }
        self._terminal.show(game.show(position, None))
        while (
            action := read_move(_answer(self._terminal, f"{game.seat_names[sight.to_play[0]]}: "), names)
        ) is None:
            self._terminal.say(f"The moves are: {', '.join(names.values())}.")
        return action


def ask_for_action(observation: Any, action_mask: Any = None) -> Any:
    terminal = Terminal()
    terminal.say(f"observation {observation}" + f", mask {action_mask}" * (action_mask is not None))
    while True:
        try:
            action = parse_assignments([f"action={_answer(terminal, 'action: ')}"])["action"]
        except InputError:
            action = None
        if isinstance(action, int | float | list | dict):
            return action
        terminal.say("Type a number, or a list such as [0.5, 1].")


def _answer(terminal: Terminal, prompt: str) -> str:
    try:
        return terminal.ask(prompt)
    except Quit:
        raise RunError("The human has left, so the tournament cannot be finished.") from None
