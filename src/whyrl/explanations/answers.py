"""The records that every kind of answer is built from.

Throughout, a *gap* is the return of the chosen action minus the return of an alternative action.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Protocol

import numpy as np

from whyrl.core.json_format import JsonKey

Value = float | bool | str
"""The value of a variable: a number, a boolean, or the name of a category."""

_NUM_IMPORTANT_STEPS = 3


class Verdict(StrEnum):
    """Whether the chosen action was better than the alternative."""

    RIGHT = "right"
    WRONG = "wrong"
    NO_DIFFERENCE = "no difference"
    CANNOT_TELL = "cannot tell"

    @staticmethod
    def from_interval(low: float, high: float, *, negligible: float) -> "Verdict":
        """Return the verdict for an interval of the gap. Gaps up to `negligible` in size count as zero."""
        if max(-low, high) <= negligible:
            return Verdict.NO_DIFFERENCE
        if low > 0:
            return Verdict.RIGHT
        return Verdict.WRONG if high < 0 else Verdict.CANNOT_TELL


@dataclass(frozen=True)
class Preferences:
    """The outputs of a policy in one state. Scores of discrete actions are keyed by the action's name."""

    value: float | None = None
    probabilities: dict[str, float] | None = None
    q_values: dict[str, float] | None = None
    visit_counts: dict[str, int] | None = None
    mean: list[float] | None = None  # of a Gaussian policy
    std: list[float] | None = None

    @staticmethod
    def from_outputs(outputs: Mapping[str, Any], action_names: Mapping[int, str]) -> "Preferences":
        """Return the value and the scores of the named actions, from the result of a policy's `inspect`."""

        def by_name(key: str) -> dict[str, Any] | None:
            if not action_names or key not in outputs:
                return None
            scores = np.hstack(outputs[key]).tolist()
            return {name: scores[index] for index, name in action_names.items() if np.isfinite(scores[index])}

        return Preferences(
            outputs.get("value"), by_name("probabilities"), by_name("q_values"), by_name("visit_counts")
        )


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The step that is explained, and what the agent did there."""

    step: int
    episode_length: Annotated[int, JsonKey("steps")]
    seed: int
    is_typed: bool | None = None  # whether the user gave the state
    state: dict[str, Value] | None = None
    units: dict[str, str] | None = None  # of variables, and of "reward"
    action: Any  # the environment's own action, as JSON
    action_name: str
    preferences: Preferences

    def unit(self, name: str) -> str:
        """Return the unit of a variable, or "" if it has none."""
        return (self.units or {}).get(name, "")


@dataclass(frozen=True)
class StepOutline:
    """What happened at one step, as text. Unlike an answer, it takes no time to make."""

    action: str
    readings: dict[str, str]  # the variables with their units, if there are few enough
    reward: float | None = None


@dataclass(frozen=True)
class Node:
    """One variable at one step of a chain."""

    variable: str
    step: int  # counted from the decision
    kind: str  # "action", "move", "state", "outcome", "reward" or "ending"
    value: Value
    counterfactual: Annotated[Value | None, JsonKey("otherwise")] = None  # under the alternative action

    @property
    def is_categorical(self) -> bool:
        """Whether the value is a category or a boolean."""
        return isinstance(self.value, str | bool)

    @property
    def difference(self) -> float:
        """The value minus the counterfactual value, for a numeric variable."""
        assert self.counterfactual is not None
        return float(self.value) - float(self.counterfactual)


@dataclass(frozen=True)
class Link:
    """An edge of a chain, between two indices into its nodes."""

    parent: Annotated[int, JsonKey("from")]
    child: Annotated[int, JsonKey("to")]
    effect: float | None  # the change in the child that is due to this parent alone
    attention: float | None  # the world model's attention weight on this parent


@dataclass(frozen=True)
class Chain:
    """The causal chain from an action to the rewards, or in a board game the expected line of play."""

    nodes: Annotated[list[Node], JsonKey("chain")]
    links: list[Link]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The answer to "why not this alternative action?"."""

    alternative: Annotated[str, JsonKey("why_not")]
    return_gap: float | None  # This and the interval are None if nothing could be simulated.
    interval: tuple[float, float] | None
    verdict: Verdict
    cannot_tell_reason: str | None  # why the verdict is "cannot tell", whatever the interval
    num_pairs: Annotated[int | None, JsonKey("pairs")] = None  # of real rollouts
    is_exact: bool | None = None  # whether those had no noise
    endings: list[dict[str, float]] | None = None  # for each action, the fraction of them with each ending


@dataclass(frozen=True)
class ImportantStep:
    """A step of the episode at which the choice of action matters most."""

    step: int
    importance: float


@dataclass(frozen=True)
class Importance:
    """How much the choice of action matters at each step of an episode."""

    by_step: np.ndarray  # [episode length]
    notes: Sequence[str] = ()  # sentences on the steps that were not examined
    min_distance: int = 5  # between two of the `top_steps`
    meaning: str = "A single action changes the return"  # what is measured, as the start of a sentence

    def top_steps(self) -> list[ImportantStep]:
        """Return up to three steps of the highest positive importance, highest first."""
        steps: list[int] = []
        for step in np.argsort(-self.by_step, kind="stable").tolist():
            if len(steps) == _NUM_IMPORTANT_STEPS:
                break
            if self.by_step[step] > 0 and all(abs(step - other) >= self.min_distance for other in steps):
                steps.append(step)
        return [ImportantStep(step, float(self.by_step[step])) for step in steps]


class Answer(Protocol):
    """What the answers of all explainers have in common."""

    @property
    def decision(self) -> Decision:
        """The step and the action."""

    @property
    def comparison(self) -> Comparison | None:
        """The comparison with an alternative action, if one was asked for."""
