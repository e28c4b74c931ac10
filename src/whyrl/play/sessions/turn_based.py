"""One turn-based game in the terminal, between people, programs or one of each."""

import contextlib
import secrets
from itertools import islice
from typing import Any

from whyrl.core.errors import join_truncated, short_repr
from whyrl.core.protocols import Policy
from whyrl.core.seeding import derive_seed
from whyrl.play.game_record import GameRecord
from whyrl.play.human import legal_move_names
from whyrl.play.sessions.setup import FALLBACK_PLAYER, SessionSetup
from whyrl.play.terminal import Quit, parse_move
from whyrl.players.games import baseline_game_policy
from whyrl.runs.trained_agent import TrainedAgent

_MAX_VISIT_COUNTS_SHOWN = 5


def play_turn_based(setup: SessionSetup) -> dict[str, Any]:
    """Play one game, and return its result."""
    return _Session(setup).play()


class _Session:
    """A game in progress, in which a person can undo moves and ask for hints."""

    def __init__(self, setup: SessionSetup) -> None:
        assert setup.env_factory.game is not None
        # Without a seed, a person would meet the same dice in every game.
        has_own_dice = setup.seed is None and setup.env_factory.game.chance and None in setup.players
        self._seed = seed = secrets.randbelow(10**6) if has_own_dice else setup.seed or 0
        self._game, self._names, self._terminal = setup.env_factory.game, setup.names, setup.terminal
        self._policies = setup.make_policies(seed)  # None stands for a person.
        # Hints come from the first trained agent, or else from plain MCTS.
        players = zip(self._policies, setup.players, strict=True)
        agent_policy = next((policy for policy, player in players if isinstance(player, TrainedAgent)), None)
        self._hint_policy = agent_policy or baseline_game_policy(FALLBACK_PLAYER, derive_seed(seed, "hints"))
        self._record = GameRecord(self._game, seed)
        self._typed: list[int] = []  # the indices of the moves that a person typed

    def play(self) -> dict[str, Any]:
        """Play until the game ends or a person leaves, and return the result."""
        record, terminal = self._record, self._terminal
        sides = zip(self._game.seat_names, self._names, strict=True)
        terminal.print(", ".join(f"{mark}: {name}" for mark, name in sides))
        if None in self._policies:
            terminal.print("Type a move, or undo, hint, moves or quit.")
        with contextlib.suppress(Quit):
            terminal.print_markup(record.show())
            while not record.is_over:
                self._take_turn()
                terminal.print_markup(record.show())
        return {
            "finished": record.is_finished,
            "cut_off": record.is_over and not record.is_finished,
            "winner": None if record.winner is None else record.winner + 1,
            "returns": [0.0 + record.first_return, 0.0 - record.first_return],  # never -0.0
            "moves": [move.name for move in record.moves],
            "actions": [move.action for move in record.moves],
            "verdict": record.verdict(self._names),
        } | ({"seed": self._seed} if self._game.chance else {})

    def _take_turn(self) -> None:
        record = self._record
        mark, policy = self._game.seat_names[record.to_play], self._policies[record.to_play]
        if policy is not None:
            action, description = self._consult(policy)
            self._terminal.print(f"{mark} plays {description}")
            record.play(action)
            return
        names = legal_move_names(self._game, record.position)
        if list(names.values()) == ["pass"]:
            self._terminal.print(f"{mark} has no move, and passes.")
            record.play(next(iter(names)))
        elif (typed_action := self._ask(mark, names)) is not None:
            self._typed.append(len(record.moves))
            record.play(typed_action)

    def _ask(self, mark: str, names: dict[int, str]) -> int | None:
        """Return the move that the person types, or None if they undo one."""
        terminal = self._terminal
        while True:
            text = terminal.ask(f"{mark} to move> ")
            if (action := parse_move(text, names)) is not None:
                return action
            if text.lower() in ("undo", "u"):
                if self._typed:
                    self._record.rewind(self._typed.pop())
                    return None
                terminal.print("There is no move of yours to take back.")
            elif text.lower() in ("hint", "h"):
                _, description = self._consult(self._hint_policy)
                terminal.print(f"Hint: {description}")
            elif text.lower() in ("moves", "help", "?"):
                terminal.print(f"You can play {', '.join(names.values())}. Or type undo, hint or quit.")
            else:
                terminal.print(
                    f"{short_repr(text)} is not a legal move. You can play {join_truncated(names.values())}.",
                    style="red",
                )

    def _consult(self, policy: Policy) -> tuple[int, str]:
        """Return a policy's move, and its name with whatever value and visit counts the policy reports."""
        choice = self._record.consult(policy)
        if not (text := choice.describe_value()):
            return choice.action, self._name(choice.action)
        if choice.visit_counts:
            most_visited = islice(choice.visit_counts.items(), _MAX_VISIT_COUNTS_SHOWN)
            text += f"; visits {', '.join(f'{self._name(move)}: {count}' for move, count in most_visited)}"
        return choice.action, f"{self._name(choice.action)} ({text})"

    def _name(self, action: int) -> str:
        return self._game.action_name(self._record.position, action)
