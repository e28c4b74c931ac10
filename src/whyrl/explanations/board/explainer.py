"""Explains the moves of a two-player game from the agent's own tree search."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.markup import escape
from rich.text import Text

from whyrl.core.errors import InputError, short_repr
from whyrl.core.protocols import Policy
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.answers import (
    Chain,
    Comparison,
    Decision,
    Importance,
    Link,
    Node,
    Preferences,
    StepOutline,
    Verdict,
)
from whyrl.explanations.board import dice
from whyrl.explanations.board.answer import AlternativeLine, BoardAnswer, BoardVerification, Line
from whyrl.explanations.board.lines import LinePlayer, Ply
from whyrl.explanations.explainer import episode_title, replay_frames, require_step
from whyrl.explanations.settings import Question
from whyrl.play.terminal import parse_move
from whyrl.rollout.openings import sample_openings
from whyrl.simulation.actions import IllegalAction
from whyrl.simulation.task_check import TaskCheck

_RANDOM_OPENING_MOVES = 2
_NEGLIGIBLE_GAP = 0.1  # where a win is worth 1
_STALE_VALUES_REASON = (
    "The gap rests on values that were learned in another game. --verify plays both moves out."
)
_UNFINISHED_REASON = "The game was stopped before its end, so playing it out gives no result."


class BoardExplainer:
    """Explains one game in which the agent plays both sides.

    The game opens with the question's `moves` if there are any, else with random moves unless the seed is 0
    or the game has dice.
    `has_stale_values` says that the agent was trained in a different version of the game.
    """

    method = "search"
    task: TaskCheck | None = None

    def __init__(
        self,
        policy: Policy,
        eval_setup: EvalSetup,
        question: Question,
        *,
        has_stale_values: bool,
    ) -> None:
        assert eval_setup.env_factory.game is not None
        self._policy, self._eval_setup, self._game = policy, eval_setup, eval_setup.env_factory.game
        self._horizon, self._has_stale_values = question.horizon, has_stale_values
        self._move_limit = eval_setup.env_factory.max_episode_steps or self._game.move_limit
        self._opening = question.given_moves
        self.title, self.page_note = episode_title(eval_setup), ""
        if self._game.draw(self._game.start([0])) is not None:
            self.page_note = "{} is blue, and {} amber.".format(*self._game.seat_names)
        self.reset(question.seed)
        # After the user's moves, the question is presumably about the next one.
        num_given = len(self._opening)
        self.default_step = num_given if 0 < num_given < self.episode_length else None

    @property
    def episode_length(self) -> int:
        """The number of moves in the game."""
        return len(self._plies)

    def reset(self, seed: int) -> None:
        """Play the game of `seed`."""
        game, opening = self._game, list[int]()
        position = game.start([seed])
        for move in self._opening:
            if game.observe(position).terminal[0]:
                raise InputError(f"The game is over after {len(opening)} moves, before {short_repr(move)}.")
            try:
                opening.append(self._parse_move(position, move))
            except IllegalAction as error:
                if not game.chance:
                    raise
                raise IllegalAction(f"{error} Give no throws, which come from --seed.") from None
            position, _ = game.play(position, np.array(opening[-1:]))
        if seed and not (opening or game.chance):
            opening = sample_openings(game, 1, seed=seed, length=_RANDOM_OPENING_MOVES).moves[0]
        self._seed, self._lines = seed, LinePlayer(self._policy, game)
        self._plies = self._lines.play(game.start([seed]), (), opening, self._move_limit)

    def describe_step(self, step: int) -> str:
        """Return the board before `step`, and the move that was played."""
        ply, previous = self._plies[step], self._plies[step - 1].position if step else None
        caption = f"step {step}  {self._seat_name(ply)} plays {self._move_name(ply)}"
        return f"{self._game.show(ply.position, previous)}\n\n{escape(caption)}"

    def outline(self, step: int) -> StepOutline:
        """Return the player to move at `step`, and the move."""
        return StepOutline(
            self._move_name(self._plies[step]), {"to move": self._seat_name(self._plies[step])}
        )

    def alternatives(self, step: int) -> list[str]:
        """Return the legal moves that the search did not choose at `step`."""
        ply = self._plies[step]
        return [name for move, name in self._legal_move_names(ply.position).items() if move != ply.choice]

    def importance(self) -> Importance:
        """Return, for each move, the difference between the two highest Q-values that the search found."""
        q_values = (ply.search["q_values"] for ply in self._plies)
        action_gaps = np.array([np.ptp(np.sort(values[np.isfinite(values)])[-2:]) for values in q_values])
        stopped = f"The game was stopped after {self.episode_length:,} moves."
        return Importance(
            action_gaps, [] if self._lines.ends_game(self._plies) else [stopped], min_distance=1
        )

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the search chose `action` at `step`."""
        ply = self._plies[step]
        return self._parse_move(ply.position, action) == ply.choice

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> BoardAnswer:
        """Return the line that the search expects at `step`, and for a why-not the alternative's line."""
        step = require_step(step, self.episode_length)
        ply = self._plies[step]
        line = self._lines.until_chance(self._line_from(ply, [], self._horizon))
        names = self._legal_move_names(ply.position)
        nodes = [
            Node(self._seat_name(move), time, "move", self._move_name(move)) for time, move in enumerate(line)
        ]
        links = [Link(index, index + 1, effect=None, attention=None) for index in range(len(line) - 1)]
        answer = BoardAnswer(
            decision=Decision(
                step=step,
                episode_length=self.episode_length,
                seed=self._seed,
                action=ply.choice,
                action_name=names[ply.choice],
                preferences=Preferences.from_outputs(ply.search, names),
            ),
            seat=self._seat_name(ply),
            has_dice=self._game.chance is not None or None,
            position=Text.from_markup(self._game.show(ply.position)).plain if self._game.chance else None,
            played=names[ply.action],
            horizon=self._horizon,
            chain=Chain(nodes, links),
            line=self._summarize(line),
        )
        if why_not is None and verify:
            why_not = self._best_alternative(ply)
        if why_not is None:
            return answer
        alternative = self._parse_move(ply.position, why_not)
        answer = self._with_comparison(answer, ply, alternative)
        return replace(answer, verification=self._play_out(ply, alternative)) if verify else answer

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[BoardAnswer]:
        """Explain many moves, each with a why-not."""
        for step in steps:
            alternative = self._best_alternative(self._plies[step])
            with contextlib.suppress(IllegalAction):
                if why_not is not None and not self.is_chosen(step, why_not):
                    alternative = why_not
            yield self.answer(step, alternative)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a picture of the board before each move, and the frames per second."""
        return replay_frames(self._eval_setup, self._seed, [ply.action for ply in self._plies])

    def _with_comparison(self, answer: BoardAnswer, ply: Ply, alternative: int) -> BoardAnswer:
        """Add the gap between two lines.

        Its interval is its range as the search is repeated along them. With dice, it is that of a mean.
        """
        length = max(2, self._horizon)  # long enough to include the opponent's reply
        alternative_line = self._lines.until_chance(self._line_from(ply, [alternative], length))
        samples = None
        if self._game.chance:
            samples = dice.sampled_values(self._policy, self._game, ply, (ply.choice, alternative), length)
            values = samples.mean(0).tolist()
        else:
            values = [
                self._lines.values(self._line_from(ply, [], length)),
                self._lines.values(alternative_line),
            ]
        longest = max(map(len, values))
        # A line that ends the game keeps its final value.
        chosen_values, alternative_values = (np.pad(row, (0, longest - len(row)), "edge") for row in values)
        gaps = chosen_values - alternative_values
        interval = float(gaps.min()), float(gaps.max())
        if samples is not None:
            interval = dice.mean_interval((samples[:, 0] - samples[:, 1]).mean(1))
        verdict, cannot_tell_reason = Verdict.from_interval(*interval, negligible=_NEGLIGIBLE_GAP), None
        if self._has_stale_values:
            verdict, cannot_tell_reason = Verdict.CANNOT_TELL, _STALE_VALUES_REASON
        comparison = Comparison(
            alternative=self._move_name(alternative_line[0]),
            return_gap=float(gaps.mean()),
            interval=interval,
            verdict=verdict,
            cannot_tell_reason=cannot_tell_reason,
        )
        reply = next((self._move_name(move) for move in alternative_line if move.seat != ply.seat), None)
        details = AlternativeLine(
            self._summarize(alternative_line), reply, {f"value for {answer.seat}": values}
        )
        return replace(answer, comparison=comparison, alternative_line=details)

    def _play_out(self, ply: Ply, alternative: int) -> BoardVerification:
        """Return the results when the agent plays to the end after its own move and after the alternative."""
        unfinished = BoardVerification(None, None, _UNFINISHED_REASON)
        if self._game.chance:
            moves = ply.choice, alternative
            return dice.play_out(self._policy, self._game, ply, moves, self._move_limit) or unfinished
        lines = [self._line_from(ply, forced_moves, self._move_limit) for forced_moves in ([], [alternative])]
        if not all(map(self._lines.ends_game, lines)):
            return unfinished
        returns = [self._lines.values(line)[-1] for line in lines]
        return BoardVerification(returns[0] - returns[1], returns, cannot_tell_reason=None)

    def _line_from(self, ply: Ply, forced_moves: Sequence[int], max_moves: int) -> list[Ply]:
        return self._lines.play(ply.position, ply.history, forced_moves, max_moves)

    def _summarize(self, line: list[Ply]) -> Line:
        moves = [f"{self._seat_name(ply)} {self._move_name(ply)}" for ply in line]
        if not self._lines.meets_chance(last := line[-1]):
            return Line(moves, self._lines.values(line)[-1], self._lines.ends_game(line))
        samples = dice.sampled_values(self._policy, self._game, last, [last.action], 1)
        signs = [1 if ply.seat == line[0].seat else -1 for ply in line]
        value = np.dot(signs, [*(ply.reward for ply in line[:-1]), samples.mean()])
        return Line(moves, float(value), ends_game=False, ends_at_chance=True)

    def _best_alternative(self, ply: Ply) -> int | None:
        """Return the move played if the search did not choose it, else the most visited other move."""
        if ply.action != ply.choice:
            return ply.action
        others = [action for action in self._legal_move_names(ply.position) if action != ply.choice]
        return max(others, key=lambda action: ply.search["visit_counts"][action], default=None)

    def _parse_move(self, position: np.ndarray, request: Any) -> int:
        """Return the legal move that a string names or numbers, or that an integer numbers."""
        names = self._legal_move_names(position)
        numbers = {action: str(action) for action in names}
        if not isinstance(request, str):
            spellings = [numbers]
        elif any(name.isdecimal() for name in names.values()):
            spellings = [names]  # An illegal move's name must not be taken for another move's number.
        else:
            spellings = [names, numbers]
        for spelling in spellings:
            if (action := parse_move(str(request)[:100], spelling)) is not None:
                return action
        raise IllegalAction(
            f"{short_repr(request)} is not a legal move here. These are: {', '.join(names.values())}."
        )

    def _legal_move_names(self, position: np.ndarray) -> dict[int, str]:
        legal_actions = np.flatnonzero(self._game.observe(position).legal[0]).tolist()
        return {action: self._game.action_name(position, action) for action in legal_actions}

    def _move_name(self, ply: Ply) -> str:
        return self._game.action_name(ply.position, ply.action)

    def _seat_name(self, ply: Ply) -> str:
        return self._game.seat_names[ply.seat]
