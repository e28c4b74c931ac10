"""Answers about a match of Rock-Paper-Scissors, from the agent's own attention and values."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.rps.bots import bot_names
from whyrl.envs.rps.game import NUM_BOTS, OPPONENT_KEY, PAYOFF, THROWS
from whyrl.envs.rps.rendering import draw_throws
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.explainer import Answer, require_step
from whyrl.explanations.render import rps
from whyrl.explanations.render import text as sentences
from whyrl.explanations.settings import Question
from whyrl.explanations.world_model import comparison
from whyrl.explanations.world_model.importance import decisive
from whyrl.play.terminal import parse_move
from whyrl.runs.trained_agent import TrainedAgent

_LEVEL = 0.05  # of a throw's payoff
_MOST_PREDICTORS = 8
_LIKELY = 0.95


class RPSExplainer:
    remark = "The upper row is the agent's, and the lower its opponent's"

    def __init__(self, agent: TrainedAgent, eval_setup: EvalSetup, question: Question) -> None:
        self._agent, self._env_factory = agent, eval_setup.env_factory
        self.begin(question.seed)

    @property
    def steps(self) -> int:
        return len(self._found)

    def begin(self, seed: int) -> None:
        self._seed, self._found, throws = seed, list[dict[str, Any]](), []
        episode = derive_seed(seed, "evaluate")
        self._agent.reset(seed=episode)
        with contextlib.closing(CheckedEnv(self._env_factory)) as env:
            last, ended = env.reset(episode), False
            while not ended:
                self._found.append(self._agent.inspect(last))
                last, _, terminated, truncated = env.step(self._agent.act(last))
                throws.append(last)
                ended = terminated or truncated
            number = int(env.outcome(OPPONENT_KEY))
        self._throws = np.array(throws)
        self._opponent = bot_names()[number] if number < NUM_BOTS else "a generated opponent"
        self.title = f"The {self._agent.settings.algorithm} agent in rps, against {self._opponent}"

    def glance(self, step: int) -> str:
        mine, theirs = (THROWS[throw] for throw in self._throws[step])
        return escape(
            f"step {step}  lead {self._lead(step):+}  the agent throws {mine}, and {self._opponent} {theirs}"
        )

    def stakes(self) -> np.ndarray:
        return np.array([np.ptp(np.sort(found["q_values"])[-2:]) for found in self._found])

    def moments(self) -> list[dict[str, float]]:
        return decisive(self.stakes(), least_apart=1)

    def describe_moments(self) -> list[str]:
        return sentences.of_moments(self.moments())

    def chooses(self, step: int, action: Any) -> bool:
        return _read(action) == self._throws[step, 0]

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer:
        found, chosen = self._found[require_step(step, self.steps)], int(self._throws[step, 0])
        recalled = [
            {"step": past, "mine": THROWS[mine], "theirs": THROWS[theirs], "attention": weight}
            for past, weight in enumerate(
                found.get("attention", np.empty(0)).tolist(), step - len(found.get("attention", ()))
            )
            if past >= 0
            for mine, theirs in [self._throws[past]]
        ]
        answer = {
            "step": step,
            "steps": self.steps,
            "seed": self._seed,
            "opponent": self._opponent,
            "action": chosen,
            "action_name": THROWS[chosen],
            "state": {"lead": self._lead(step)},
            "falling_back": found.get("falling_back", False),
            "prediction": _by_throw(found.get("opponent_probabilities")),
            "past_throws": recalled,
            "predictors": _most_attended(found),
            "chain": [],
            "links": [],
            "preferences": {key: _by_throw(found.get(key)) for key in ("probabilities", "q_values")},
            "foreseen": self._foreseen(step),
        }
        other = self._rival(step) if why_not is None and verify else why_not
        if other is not None:
            answer |= self._why_not(step, _read(other), verify=verify)
        return answer | {"sentences": rps.of_throw(answer)}

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        for step in steps:
            yield self.answer(
                step, self._rival(step) if why_not is None or self.chooses(step, why_not) else why_not
            )

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        return (draw_throws(self._throws[:step]) for step in range(self.steps)), 4

    def _why_not(self, step: int, other: int, *, verify: bool) -> Answer:
        """The interval spans the gaps of those throws of the opponent's that it cannot rule out."""
        found, (chosen, theirs) = self._found[step], self._throws[step]
        gap, by_their_throw = (
            float(found["q_values"][chosen] - found["q_values"][other]),
            PAYOFF[chosen] - PAYOFF[other],
        )
        chances = found.get("opponent_probabilities")
        now = None if chances is None else float(chances @ by_their_throw)
        possible = by_their_throw if chances is None else by_their_throw[chances > 1 - _LIKELY]
        later = 0.0 if now is None else gap - now
        compared: Answer = {
            "why_not": THROWS[other],
            "return_gap": gap,
            "gap_on_this_throw": now,
            "interval": [min(gap, float(possible.min()) + later), max(gap, float(possible.max()) + later)],
            "verdict": comparison.verdict_of(gap, gap, negligible=_LEVEL),
        }
        real = {"return_gap": float(by_their_throw[theirs]), "their_throw": THROWS[theirs]}
        return compared | ({"verified": real} if verify else {})

    def _rival(self, step: int) -> int:
        ranked = np.argsort(-self._found[step]["q_values"]).tolist()
        return next(throw for throw in ranked if throw != self._throws[step, 0])

    def _lead(self, step: int) -> int:
        return int(PAYOFF[self._throws[:step, 0], self._throws[:step, 1]].sum())

    def _foreseen(self, step: int) -> float | None:
        """The share of the opponent's earlier throws that it held to be the likeliest."""
        if not step or "opponent_probabilities" not in self._found[0]:
            return None
        guesses = [found["opponent_probabilities"].argmax() for found in self._found[:step]]
        return float(np.mean(guesses == self._throws[:step, 1]))


def _by_throw(values: np.ndarray | None) -> dict[str, float]:
    return {} if values is None else dict(zip(THROWS, values.tolist(), strict=True))


def _most_attended(found: dict[str, Any]) -> list[Answer]:
    weighed = [
        {"predictor": name, "rotation": rotation, "attention": weight}
        for name, weights in found.get("predictor_attention", {}).items()
        for rotation, weight in enumerate(weights.tolist())
    ]
    return sorted(weighed, key=lambda entry: -entry["attention"])[:_MOST_PREDICTORS]


def _read(given: Any) -> int:
    text = str(given)[:100]
    for names in (THROWS, [name[0] for name in THROWS], ["0", "1", "2"]):
        if (throw := parse_move(text, dict(enumerate(names)))) is not None:
            return throw
    raise InputError(
        f"{short_repr(given)} is not a throw.{did_you_mean(text, THROWS)} Choose from: {', '.join(THROWS)}."
    )
