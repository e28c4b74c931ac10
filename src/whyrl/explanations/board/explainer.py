"""Answers about a two-player game, from the agent's own search."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.markup import escape

from whyrl.core.errors import InputError, short_repr
from whyrl.core.rules import PlanningState
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.explanations.actions import IllegalAction
from whyrl.explanations.explainer import Answer, preferences, require_step
from whyrl.explanations.render import text as sentences
from whyrl.explanations.settings import Question
from whyrl.explanations.world_model import comparison
from whyrl.explanations.world_model.importance import decisive
from whyrl.play.terminal import parse_move
from whyrl.players.baselines import Retracing
from whyrl.players.games import Contender
from whyrl.rollout.openings import sample_openings

_OPENING_MOVES = 2
_LEVEL = 0.1  # where a win is 1


class Ply(NamedTuple):
    position: np.ndarray
    before: tuple[int, ...]  # the moves that led there
    seat: int
    action: int
    found: dict[str, Any]  # by the search there, whatever was then played
    reward: float  # the mover's


class BoardExplainer:
    """The agent plays both sides: from the start, or after the given `moves`, or from a seed's opening."""

    def __init__(
        self,
        contender: Contender,
        eval_setup: EvalSetup,
        question: Question,
        *,
        name: str,
        moves: str | None,
        stale: str | None,
    ) -> None:
        assert eval_setup.env_factory.game is not None
        self._contender, self._eval_setup, self._game = contender, eval_setup, eval_setup.env_factory.game
        self._horizon, self._limit = (
            question.horizon,
            eval_setup.env_factory.max_episode_steps or self._game.move_limit,
        )
        self._given = re.findall(r"(?:\([^()]*\)|[^\s,;])+", moves or "")
        self._stale = stale  # why the search's values may not hold in this game
        self._searched: dict[Any, dict[str, Any]] = {}
        self.title = f"{name} in {Path(eval_setup.settings.env).name}"
        is_drawn = self._game.draw(self._game.start([0])) is not None
        self.remark = "{} is blue, and {} amber".format(*self._game.seat_names) * is_drawn
        self.begin(question.seed)

    @property
    def steps(self) -> int:
        return len(self._plies)

    @property
    def first_free_step(self) -> int | None:
        """The one after the given moves, if any were and the game goes on."""
        return len(self._given) if 0 < len(self._given) < self.steps else None

    def begin(self, seed: int) -> None:
        game, first = self._game, list[int]()
        self._seed, position = seed, game.start([seed])
        for text in self._given:
            if game.observe(position).terminal[0]:
                raise InputError(f"The game is over after {len(first)} moves, before {short_repr(text)}.")
            first.append(self._read(position, text))
            position = game.play(position, np.array(first[-1:]))[0]
        if seed and not first:
            first = sample_openings(game, 1, seed=seed, length=_OPENING_MOVES).moves[0]
        self._plies = self._line(game.start([seed]), (), first, self._limit)

    def glance(self, step: int) -> str:
        ply, before = self._plies[step], self._plies[step - 1].position if step else None
        played = f"step {step}  {self._game.seat_names[ply.seat]} plays {self._name(ply)}"
        return f"{self._game.show(ply.position, before)}\n\n{escape(played)}"

    def stakes(self) -> np.ndarray:
        """How far the best move that the search tried stands above the next."""
        best = [
            np.sort(values[np.isfinite(values)])[-2:] for values in (p.found["q_values"] for p in self._plies)
        ]
        return np.array([np.ptp(two) for two in best])

    def moments(self) -> list[dict[str, float]]:
        return decisive(self.stakes(), least_apart=1)

    def describe_moments(self) -> list[str]:
        said = sentences.of_moments(self.moments())
        return (
            said if self._ends(self._plies) else [*said, f"The game was stopped after {self.steps:,} moves."]
        )

    def chooses(self, step: int, action: Any) -> bool:
        here = self._plies[step]
        return self._read(here.position, action) == here.found["choice"].item()

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        here = self._plies[require_step(step, self.steps)]
        chosen, found = int(here.found["choice"].item()), here.found
        line = self._line(here.position, here.before, [], self._horizon)
        names = self._legal_names(here.position)
        answer = {
            "step": step,
            "steps": self.steps,
            "seed": self._seed,
            "seat": self._game.seat_names[here.seat],
            "action": chosen,
            "action_name": names[chosen],
            "played": names[here.action],
            "horizon": self._horizon,
            "chain": [
                {
                    "variable": self._game.seat_names[ply.seat],
                    "step": at,
                    "kind": "move",
                    "value": self._name(ply),
                }
                for at, ply in enumerate(line)
            ],
            "links": [
                {"from": at, "to": at + 1, "effect": None, "attention": None} for at in range(len(line) - 1)
            ],
            "line": self._told(line),
            "preferences": preferences(found, names),
        }
        other = self._rival(here) if why_not is None and verify else why_not
        if other is not None:
            answer |= self._why_not(here, line, self._read(here.position, other), verify=verify)
        return answer | {"sentences": sentences.of_board(answer)}

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        for step in steps:
            other = self._rival(self._plies[step])
            with contextlib.suppress(IllegalAction):
                other = other if why_not is None or self.chooses(step, why_not) else why_not
            yield self.answer(step, other)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        camera = VideoRecorder(self._eval_setup.env_factory, self._eval_setup.env_spaces.observations)
        moves = Retracing([ply.action for ply in self._plies])
        return camera.frames(moves, self._seed, max_frames=self.steps), camera.fps

    def _why_not(self, here: Ply, line: list[Ply], other: int, *, verify: bool) -> Answer:
        """The interval is the range of the gap as both lines are searched again, move by move."""
        instead = self._line(here.position, here.before, [other], max(2, self._horizon))
        values = [
            self._values(each)
            for each in (self._line(here.position, here.before, [], max(2, self._horizon)), instead)
        ]
        longest = max(map(len, values))
        gaps = np.subtract(*(np.pad(each, (0, longest - len(each)), "edge") for each in values))
        low, high = float(gaps.min()), float(gaps.max())
        compared: Answer = {
            "why_not": self._name(instead[0]),
            "return_gap": float(gaps.mean()),
            "interval": [low, high],
            "verdict": comparison.UNSURE
            if self._stale
            else comparison.verdict_of(low, high, negligible=_LEVEL),
            "doubt": self._stale
            and "The gap rests on values that were learned in another game. --verify plays both moves out.",
            "other_line": self._told(instead),
            "refutation": next((self._name(ply) for ply in instead if ply.seat != here.seat), None),
            "futures": {f"value for {self._game.seat_names[here.seat]}": values},
        }
        if verify:
            played = [self._line(here.position, here.before, first, self._limit) for first in ([], [other])]
            returns = [self._values(each)[-1] for each in played]
            compared["verified"] = {"return_gap": returns[0] - returns[1], "returns": returns, "doubt": None}
            if not all(map(self._ends, played)):
                doubt = "The game was stopped before its end, so playing on cannot tell."
                compared["verified"] = {"return_gap": None, "returns": None, "doubt": doubt}
        return compared

    def _line(
        self, position: np.ndarray, before: tuple[int, ...], first: Sequence[int], most: int
    ) -> list[Ply]:
        plies: list[Ply] = []
        while len(plies) < most and not (observed := self._game.observe(position)).terminal[0]:
            if self._game.is_truncated(position)[0]:
                break
            found = self._search(position, before)
            action = first[len(plies)] if len(plies) < len(first) else int(found["choice"].item())
            after, reward = self._game.play(position, np.array([action]))
            plies.append(Ply(position, before, int(observed.to_play[0]), action, found, float(reward[0])))
            position, before = after, (*before, action)
        return plies

    def _search(self, position: np.ndarray, before: tuple[int, ...]) -> dict[str, Any]:
        key = self._seed, before  # Positions that look alike may differ, as under a rule against repetition.
        if key not in self._searched:
            self._searched[key] = self._contender.ponder(PlanningState(self._game, position))
        return self._searched[key]

    def _values(self, line: list[Ply]) -> list[float]:
        """For the first to move, after each move: what it has won, plus what the search then expects."""
        won, values = 0.0, []
        for ply in line:
            won += ply.reward if ply.seat == line[0].seat else -ply.reward
            after = self._game.play(ply.position, np.array([ply.action]))[0]
            observed = self._game.observe(after)
            ahead = 0.0 if observed.terminal[0] else self._search(after, (*ply.before, ply.action))["value"]
            values.append(won + (ahead if observed.to_play[0] == line[0].seat else -ahead))
        return values

    def _told(self, line: list[Ply]) -> Answer:
        moves = [f"{self._game.seat_names[ply.seat]} {self._name(ply)}" for ply in line]
        return {"moves": moves, "value": self._values(line)[-1], "ends": self._ends(line)}

    def _ends(self, line: list[Ply]) -> bool:
        last = self._game.play(line[-1].position, np.array([line[-1].action]))[0]
        return bool(self._game.observe(last).terminal[0])

    def _rival(self, here: Ply) -> int | None:
        chosen = here.found["choice"].item()
        others = [action for action in self._legal_names(here.position) if action != chosen]
        likeliest = max(others, key=lambda action: here.found["visit_counts"][action], default=None)
        return here.action if here.action != chosen else likeliest

    def _read(self, position: np.ndarray, given: Any) -> int:
        """Text is a move's name, or else its number. An integer is its number."""
        names = self._legal_names(position)
        numbers = {action: str(action) for action in names}
        # Where the names are numbers too, one that is not legal must not be taken for another move.
        has_words = not any(name.isdecimal() for name in names.values())
        for spelling in [names, *[numbers] * has_words] if isinstance(given, str) else [numbers]:
            if (action := parse_move(str(given)[:100], spelling)) is not None:
                return action
        raise IllegalAction(
            f"{short_repr(given)} is not a legal move here. These are: {', '.join(names.values())}."
        )

    def _legal_names(self, position: np.ndarray) -> dict[int, str]:
        legal = np.flatnonzero(self._game.observe(position).legal[0]).tolist()
        return {action: self._game.action_name(position, action) for action in legal}

    def _name(self, ply: Ply) -> str:
        return self._game.action_name(ply.position, ply.action)
