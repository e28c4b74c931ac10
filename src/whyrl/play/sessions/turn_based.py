"""One two-player game in the terminal, with a person in either seat, both or neither."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import join_truncated, short_repr
from whyrl.core.rules import PlanningState
from whyrl.core.seeding import SEED_LIMIT
from whyrl.envs.games.game import Game
from whyrl.play.terminal import Quit, Terminal, parse_move
from whyrl.players.games import Contender

_MOST_CANDIDATES = 5


class Seat(NamedTuple):
    name: str
    contender: Contender | None  # None for a person


@dataclass(frozen=True)
class _Turn:
    before: np.ndarray
    seat: int
    action: int
    first_seats_reward: float
    typed: bool


class TurnBasedSession:
    def __init__(
        self, game: Game, seats: Sequence[Seat], adviser: Contender, terminal: Terminal, *, seed: int
    ) -> None:
        self._game, self._seats, self._adviser, self._terminal = game, seats, adviser, terminal
        self._position = game.start([seed % SEED_LIMIT])
        self._turns: list[_Turn] = []

    def play(self) -> dict[str, Any]:
        game, terminal = self._game, self._terminal
        terminal.print(
            ", ".join(f"{mark}: {seat.name}" for mark, seat in zip(game.seat_names, self._seats, strict=True))
        )
        if not all(seat.contender for seat in self._seats):
            terminal.print("Type a move, or undo, hint, moves or quit.")
        with contextlib.suppress(Quit):
            self._show()
            while not (game.observe(self._position).terminal[0] or self._is_at_limit()):
                self._take_turn()
                self._show()
        finished = bool(game.observe(self._position).terminal[0])
        result = sum(turn.first_seats_reward for turn in self._turns)
        winner = (1 if result > 0 else 2) if finished and result else None
        return {
            "finished": finished,
            "cut_off": not finished and self._is_at_limit(),
            "winner": winner,
            "returns": [result + 0.0, 0.0 - result],
            "moves": [game.action_name(turn.before, turn.action) for turn in self._turns],
            "actions": [turn.action for turn in self._turns],
            "verdict": self._verdict(finished, winner),
        }

    def _is_at_limit(self) -> bool:
        return len(self._turns) >= self._game.move_limit or bool(self._game.is_truncated(self._position)[0])

    def _take_turn(self) -> None:
        observed = self._game.observe(self._position)
        seat, legal = int(observed.to_play[0]), np.flatnonzero(observed.legal[0]).tolist()
        mark, contender = self._game.seat_names[seat], self._seats[seat].contender
        if contender is not None:
            found = contender.ponder(self._situation())
            action = int(found["choice"].item())
            self._terminal.print(f"{mark} plays {self._name(action)}{self._reasons(found)}")
            self._move(seat, action, typed=False)
        elif [self._name(action) for action in legal] == ["pass"]:
            self._terminal.print(f"{mark} has no move, and passes.")
            self._move(seat, legal[0], typed=False)
        elif (typed := self._ask(mark, legal)) is not None:
            self._move(seat, typed, typed=True)

    def _ask(self, mark: str, legal: list[int]) -> int | None:
        """None after an undo."""
        terminal, names = self._terminal, {action: self._name(action) for action in legal}
        while True:
            text = terminal.ask(f"{mark} to move> ")
            if (action := parse_move(text, names)) is not None:
                return action
            if text.lower() in ("undo", "u"):
                if self._undo():
                    return None
                terminal.print("There is no move of yours to take back.")
            elif text.lower() in ("hint", "h"):
                found = self._adviser.ponder(self._situation())
                terminal.print(f"Hint: {self._name(int(found['choice'].item()))}{self._reasons(found)}")
            elif text.lower() in ("moves", "help", "?"):
                terminal.print(f"You can play {', '.join(names.values())}. Or type undo, hint or quit.")
            else:
                terminal.print(
                    f"{short_repr(text)} is not a legal move. You can play {join_truncated(names.values())}.",
                    style="red",
                )

    def _undo(self) -> bool:
        """Back to before the last move that a person typed."""
        typed = [index for index, turn in enumerate(self._turns) if turn.typed]
        if typed:
            self._position = self._turns[typed[-1]].before
            del self._turns[typed[-1] :]
        return bool(typed)

    def _move(self, seat: int, action: int, *, typed: bool) -> None:
        before = self._position
        self._position, reward = self._game.play(before, np.array([action]))
        self._turns.append(_Turn(before, seat, action, float(-reward[0] if seat else reward[0]), typed))

    def _reasons(self, found: dict[str, Any]) -> str:
        if "value" not in found:
            return ""
        value = found["value"]
        # A value between a loss and a win is a share of the points, with a draw as half.
        text = f" (win estimate {(1 + value) / 2:.0%}" if abs(value) <= 1 else f" (expects {value:+.3g}"
        if "visit_counts" in found:
            visits = found["visit_counts"]
            busiest = [
                action for action in np.argsort(-visits, kind="stable")[:_MOST_CANDIDATES] if visits[action]
            ]
            text += "; visits " + ", ".join(
                f"{self._name(int(action))}: {visits[action]}" for action in busiest
            )
        return text + ")"

    def _verdict(self, finished: bool, winner: int | None) -> str:
        if winner is not None:
            return f"{self._game.seat_names[winner - 1]} ({self._seats[winner - 1].name}) wins."
        if not finished and self._is_at_limit():
            return f"The game was cut off at its limit, after {len(self._turns):,} moves, with no result."
        return "It is a draw." if finished else "The game was left unfinished."

    def _show(self) -> None:
        self._terminal.print_markup(
            self._game.show(self._position, self._turns[-1].before if self._turns else None)
        )

    def _situation(self) -> PlanningState:
        return PlanningState(self._game, self._position, [[turn.action for turn in self._turns]])

    def _name(self, action: int) -> str:
        return self._game.action_name(self._position, action)
