"""Explains a match of Rock-Paper-Scissors from the agent's own attention weights and Q-values."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
from whyrl.explanations.answers import (
    Chain,
    Comparison,
    Decision,
    Importance,
    Preferences,
    StepOutline,
    Verdict,
)
from whyrl.explanations.explainer import episode_title, require_step
from whyrl.explanations.rps.answer import PastThrow, PredictorAttention, RPSAnswer, RPSVerification
from whyrl.explanations.rps.inspection import InspectingPolicy
from whyrl.explanations.settings import Question
from whyrl.play.terminal import parse_move
from whyrl.play.throw_record import ThrowRecord
from whyrl.rollout.episodes import play_episode
from whyrl.runs.players import make_policy
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.simulation.actor import PolicyOutputs
from whyrl.simulation.task_check import TaskCheck

_NEGLIGIBLE_GAP = 0.05  # where winning a throw pays 1
_MAX_PREDICTORS = 8
_MIN_PLAUSIBLE_PROBABILITY = 0.05
_FPS = 4


class RPSExplainer:
    """Explains an agent that predicts its opponent, over one match.

    The opponent is a bot, or throws the question's `moves` if there are any.
    """

    method = "attention"
    task: TaskCheck | None = None
    page_note = "The upper row shows the agent's throws, and the lower row its opponent's."

    def __init__(self, agent: TrainedAgent, eval_setup: EvalSetup, question: Question) -> None:
        self._agent, self._eval_setup = agent, eval_setup
        self._given_throws = [_parse_throw(throw) for throw in question.given_moves]
        self.default_step = len(self._given_throws) - 1 if self._given_throws else None
        self.reset(question.seed)

    @property
    def episode_length(self) -> int:
        """The number of throws in the match."""
        return len(self._outputs)

    def reset(self, seed: int) -> None:
        """Play the match of `seed`."""
        self._seed = seed
        if self._given_throws:
            self._play_given_throws(seed)
        else:
            self._play_bot(derive_seed(seed, "evaluate"))
        self.title = f"{episode_title(self._eval_setup)}, against {self._opponent}"

    def _play_given_throws(self, seed: int) -> None:
        record = ThrowRecord(
            make_policy(self._agent, self._eval_setup.env_factory, [derive_seed(seed, "seat 1")])
        )
        for throw in self._given_throws:
            record.play(throw)
        self._outputs, self._throws, self._opponent = record.outputs, np.array(record.throws), "you"

    def _play_bot(self, env_seed: int) -> None:
        policy = InspectingPolicy(saved_policy_of(self._agent).fork(env_seed))
        self._outputs, throws = policy.outputs, []
        with contextlib.closing(CheckedEnv(self._eval_setup.env_factory)) as checked_env:
            for transition in play_episode(self._eval_setup.single_env(checked_env), policy, env_seed):
                assert transition.step.raw is not None
                throws.append(transition.step.raw.observation)
            opponent_id = int(checked_env.outcome(OPPONENT_KEY))
        self._throws = np.array(throws)  # [steps, 2]: the agent's throw and the opponent's
        self._opponent = bot_names()[opponent_id] if opponent_id < NUM_BOTS else "a generated opponent"

    def describe_step(self, step: int) -> str:
        """Return the score before `step`, and both throws."""
        agent_throw, opponent_throw = (THROWS[throw] for throw in self._throws[step])
        return escape(
            f"step {step}  lead {self._lead(step):+}  "
            f"the agent throws {agent_throw}, and {self._opponent} {opponent_throw}"
        )

    def outline(self, step: int) -> StepOutline:
        """Return the score before `step`, both throws and the payoff."""
        own, other = self._throws[step]
        readings = {"lead": f"{self._lead(step):+}", "the opponent throws": THROWS[other]}
        return StepOutline(THROWS[own], readings, float(PAYOFF[own, other]))

    def alternatives(self, step: int) -> list[str]:
        """Return the two other throws."""
        return [name for throw, name in enumerate(THROWS) if throw != self._throws[step, 0]]

    def importance(self) -> Importance:
        """Return, for each step, the difference between the two highest Q-values."""
        action_gaps = [np.ptp(np.sort(outputs["q_values"])[-2:]) for outputs in self._outputs]
        return Importance(np.array(action_gaps), min_distance=1)

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the agent threw `action` at `step`."""
        return _parse_throw(action) == self._throws[step, 0]

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> RPSAnswer:
        """Return the agent's prediction and attention at `step`, and for a why-not its gap in Q-values."""
        step = require_step(step, self.episode_length)
        outputs, chosen = self._outputs[step], int(self._throws[step, 0])
        preferences = Preferences(
            probabilities=_by_throw(outputs.get("probabilities")), q_values=_by_throw(outputs.get("q_values"))
        )
        answer = RPSAnswer(
            decision=Decision(
                step=step,
                episode_length=self.episode_length,
                seed=self._seed,
                state={"lead": self._lead(step)},
                action=chosen,
                action_name=THROWS[chosen],
                preferences=preferences,
            ),
            chain=Chain([], []),
            opponent=self._opponent,
            falling_back=outputs.get("falling_back", False),
            opponent_probabilities=_by_throw(outputs.get("opponent_probabilities")),
            past_throws=self._attended_throws(step),
            predictors=_top_predictors(outputs),
            prediction_accuracy=self._prediction_accuracy(step),
        )
        if why_not is None and not verify:
            return answer
        alternative = self._best_alternative(step) if why_not is None else _parse_throw(why_not)
        return self._with_comparison(answer, alternative, verify=verify)

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[RPSAnswer]:
        """Explain many steps, each with a why-not."""
        for step in steps:
            can_ask = why_not is not None and not self.is_chosen(step, why_not)
            yield self.answer(step, why_not if can_ask else self._best_alternative(step))

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a picture of the throws before each step, and the frames per second."""
        return (draw_throws(self._throws[:step]) for step in range(self.episode_length)), _FPS

    def _with_comparison(self, answer: RPSAnswer, alternative: int, *, verify: bool) -> RPSAnswer:
        """Add the gap in Q-values. Its interval spans the opponent's throws that the agent expects."""
        outputs = self._outputs[answer.decision.step]
        chosen, opponent_throw = self._throws[answer.decision.step]
        gap = float(outputs["q_values"][chosen] - outputs["q_values"][alternative])
        payoff_gaps = PAYOFF[chosen] - PAYOFF[alternative]  # for each throw of the opponent
        immediate_gap, later_gap, plausible_gaps = None, 0.0, payoff_gaps
        if (probabilities := outputs.get("opponent_probabilities")) is not None:
            immediate_gap = float(probabilities @ payoff_gaps)
            later_gap = gap - immediate_gap
            plausible_gaps = payoff_gaps[probabilities > _MIN_PLAUSIBLE_PROBABILITY]
        low, high = float(plausible_gaps.min()) + later_gap, float(plausible_gaps.max()) + later_gap
        comparison = Comparison(
            alternative=THROWS[alternative],
            return_gap=gap,
            interval=(min(gap, low), max(gap, high)),
            verdict=Verdict.from_interval(gap, gap, negligible=_NEGLIGIBLE_GAP),
            cannot_tell_reason=None,
        )
        verification = RPSVerification(float(payoff_gaps[opponent_throw]), THROWS[opponent_throw])
        return replace(
            answer,
            comparison=comparison,
            immediate_gap=immediate_gap,
            verification=verification if verify else None,
        )

    def _attended_throws(self, step: int) -> list[PastThrow]:
        """Return the earlier throws in the agent's attention window, oldest first."""
        weights = self._outputs[step].get("attention", np.empty(0)).tolist()
        return [
            PastThrow(
                step=past_step,
                agent_throw=THROWS[self._throws[past_step, 0]],
                opponent_throw=THROWS[self._throws[past_step, 1]],
                attention=weight,
            )
            for past_step, weight in enumerate(weights, step - len(weights))
            if past_step >= 0
        ]

    def _best_alternative(self, step: int) -> int:
        by_q_value = np.argsort(-self._outputs[step]["q_values"]).tolist()
        return next(throw for throw in by_q_value if throw != self._throws[step, 0])

    def _lead(self, step: int) -> int:
        """Return the agent's wins minus its losses before `step`."""
        return int(PAYOFF[self._throws[:step, 0], self._throws[:step, 1]].sum())

    def _prediction_accuracy(self, step: int) -> float | None:
        """Return the fraction of the opponent's throws before `step` that the agent ranked most likely."""
        if step == 0 or "opponent_probabilities" not in self._outputs[0]:
            return None
        predictions = [outputs["opponent_probabilities"].argmax() for outputs in self._outputs[:step]]
        return float(np.mean(predictions == self._throws[:step, 1]))


def _by_throw(values: np.ndarray | None) -> dict[str, float]:
    return {} if values is None else dict(zip(THROWS, values.tolist(), strict=True))


def _top_predictors(outputs: PolicyOutputs) -> list[PredictorAttention]:
    entries = [
        PredictorAttention(name, rotation, weight)
        for name, weights in outputs.get("predictor_attention", {}).items()
        for rotation, weight in enumerate(weights.tolist())
    ]
    return sorted(entries, key=lambda entry: -entry.attention)[:_MAX_PREDICTORS]


def _parse_throw(request: Any) -> int:
    """Return the throw that is given by its name, its first letter or its number."""
    typed = str(request)[:100]
    for names in (THROWS, [name[0] for name in THROWS], ["0", "1", "2"]):
        if (throw := parse_move(typed, dict(enumerate(names)))) is not None:
            return throw
    raise InputError(
        f"{short_repr(request)} is not a throw.{did_you_mean(typed, THROWS)} "
        f"Choose from: {', '.join(THROWS)}."
    )
