"""One turn-based game in the terminal, between people, programs or one of each."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import join_truncated, short_repr
from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import game_view
from whyrl.core.rules import PlanningState
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.play.human import legal_move_names
from whyrl.play.sessions.setup import FALLBACK_PLAYER, SessionSetup
from whyrl.play.terminal import Quit, parse_move
from whyrl.players.games import baseline_game_policy
from whyrl.runs.trained_agent import TrainedAgent

_MAX_VISIT_COUNTS_SHOWN = 5


def play_turn_based(setup: SessionSetup) -> dict[str, Any]:
    """Play one game, and return its result."""
    return _Session(setup).play()


class _Move(NamedTuple):
    position: np.ndarray  # before the move
    action: int
    first_player_reward: float
    was_typed: bool


class _Session:
    """A game in progress, in which a person can undo moves and ask for hints."""

    def __init__(self, setup: SessionSetup) -> None:
        assert setup.env_factory.game is not None
        seed = setup.seed or 0
        self._game, self._names, self._terminal = setup.env_factory.game, setup.names, setup.terminal
        self._policies = setup.make_policies(seed)  # None stands for a person.
        # Hints come from the first trained agent, or else from plain MCTS.
        players = zip(self._policies, setup.players, strict=True)
        agent_policy = next((policy for policy, player in players if isinstance(player, TrainedAgent)), None)
        self._hint_policy = agent_policy or baseline_game_policy(FALLBACK_PLAYER, derive_seed(seed, "hints"))
        self._position = self._game.start([seed % SEED_LIMIT])
        self._moves: list[_Move] = []

    def play(self) -> dict[str, Any]:
        """Play until the game ends or a person leaves, and return the result."""
        game, terminal = self._game, self._terminal
        sides = zip(game.seat_names, self._names, strict=True)
        terminal.print(", ".join(f"{mark}: {name}" for mark, name in sides))
        if None in self._policies:
            terminal.print("Type a move, or undo, hint, moves or quit.")
        with contextlib.suppress(Quit):
            self._show_board()
            while not (self._is_finished() or self._is_at_limit()):
                self._take_turn()
                self._show_board()
        finished, winner = self._is_finished(), None
        first_return = sum(move.first_player_reward for move in self._moves)
        if finished and first_return:
            winner = 1 if first_return > 0 else 2
        return {
            "finished": finished,
            "cut_off": not finished and self._is_at_limit(),
            "winner": winner,
            "returns": [0.0 + first_return, 0.0 - first_return],  # never -0.0
            "moves": [game.action_name(move.position, move.action) for move in self._moves],
            "actions": [move.action for move in self._moves],
            "verdict": self._verdict(winner),
        }

    def _is_finished(self) -> bool:
        return bool(self._game.observe(self._position).terminal[0])

    def _is_at_limit(self) -> bool:
        return len(self._moves) >= self._game.move_limit or bool(self._game.is_truncated(self._position)[0])

    def _take_turn(self) -> None:
        player = int(self._game.observe(self._position).to_play[0])
        mark, policy = self._game.seat_names[player], self._policies[player]
        if policy is not None:
            action, description = self._consult(policy)
            self._terminal.print(f"{mark} plays {description}")
            self._move(player, action, was_typed=False)
            return
        names = legal_move_names(self._game, self._position)
        if list(names.values()) == ["pass"]:
            self._terminal.print(f"{mark} has no move, and passes.")
            self._move(player, next(iter(names)), was_typed=False)
        elif (typed_action := self._ask(mark, names)) is not None:
            self._move(player, typed_action, was_typed=True)

    def _ask(self, mark: str, names: dict[int, str]) -> int | None:
        """Return the move that the person types, or None if they undo one."""
        terminal = self._terminal
        while True:
            text = terminal.ask(f"{mark} to move> ")
            if (action := parse_move(text, names)) is not None:
                return action
            if text.lower() in ("undo", "u"):
                if self._undo():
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

    def _undo(self) -> bool:
        """Go back to before the last move that a person typed. Return False if there is none."""
        typed_indices = [index for index, move in enumerate(self._moves) if move.was_typed]
        if not typed_indices:
            return False
        self._position = self._moves[typed_indices[-1]].position
        del self._moves[typed_indices[-1] :]
        return True

    def _move(self, player: int, action: int, *, was_typed: bool) -> None:
        before = self._position
        self._position, reward = self._game.play(before, np.array([action]))
        self._moves.append(_Move(before, action, float(-reward[0] if player else reward[0]), was_typed))

    def _consult(self, policy: Policy) -> tuple[int, str]:
        """Return a policy's move, and its name with whatever value and visit counts the policy reports."""
        history = [move.action for move in self._moves]
        details = inspect_policy(policy, game_view(PlanningState(self._game, self._position, [history])))
        action = int(details["choice"].item())
        if "value" not in details:
            return action, self._name(action)
        value = details["value"]
        # A value between a loss and a win is shown as a fraction of the points, with a draw as half.
        text = f"win estimate {(1 + value) / 2:.0%}" if abs(value) <= 1 else f"expects {value:+.3g}"
        if "visit_counts" in details:
            visits = details["visit_counts"]
            most_visited = np.argsort(-visits, kind="stable")[:_MAX_VISIT_COUNTS_SHOWN].tolist()
            counts = [f"{self._name(move)}: {visits[move]}" for move in most_visited if visits[move]]
            text += f"; visits {', '.join(counts)}"
        return action, f"{self._name(action)} ({text})"

    def _verdict(self, winner: int | None) -> str:
        if winner is not None:
            return f"{self._game.seat_names[winner - 1]} ({self._names[winner - 1]}) wins."
        if self._is_finished():
            return "It is a draw."
        if self._is_at_limit():
            return f"The game was cut off at its limit, after {len(self._moves):,} moves, with no result."
        return "The game was left unfinished."

    def _show_board(self) -> None:
        previous = self._moves[-1].position if self._moves else None
        self._terminal.print_markup(self._game.show(self._position, previous))

    def _name(self, action: int) -> str:
        return self._game.action_name(self._position, action)
