"""The answer about a single agent. Pairs of values are for the chosen action and the alternative."""

from dataclasses import dataclass
from typing import Annotated

from whyrl.causal.world_model.diagnostics import OutputError
from whyrl.core.json_format import INLINE, OMITTED, JsonKey
from whyrl.explanations.answers import Chain, Comparison, Decision, Value


@dataclass(frozen=True)
class DecisionBoundary:
    """The nearest value of one input at which the policy chooses another action."""

    value: Value
    action: str


@dataclass(frozen=True)
class Sensitivity:
    """How strongly the policy's action depends on one state variable."""

    variable: str
    value: Value
    sensitivity: float  # from 0 to 1
    decision_boundary: DecisionBoundary | None = None


@dataclass(frozen=True)
class Attribution:
    """The Shapley value of one input: how much its value here made the chosen action more likely."""

    variable: str
    value: Value
    contribution: float  # from -1 to 1
    matters: bool  # whether that is beyond its sampling error, and not tiny beside the largest


@dataclass(frozen=True)
class CounterfactualState:
    """The nearest plausible state in which the policy takes another action."""

    changes: dict[str, Value]  # the new value of each variable that differs
    action: str


@dataclass(frozen=True)
class InputAnalysis:
    """How the action depends on the inputs."""

    sensitivities: Annotated[list[Sensitivity], JsonKey("sensitivity")]
    attributions: Annotated[list[Attribution], JsonKey("attribution")]
    counterfactual: Annotated[CounterfactualState | None, JsonKey("changes_its_mind")]


@dataclass(frozen=True)
class ModelQuality:
    """How well the world model fits the environment."""

    training_steps: Annotated[int, JsonKey("model_steps")]
    held_out_errors: Annotated[dict[str, OutputError], JsonKey("held_out")]  # by the name of each output
    has_learned: bool
    is_stochastic: bool


@dataclass(frozen=True, kw_only=True)
class Reliability:
    """How far an answer can be trusted."""

    model: Annotated[ModelQuality | None, INLINE] = None
    calibration_episodes: int | None = None
    warnings: Annotated[list[str], JsonKey("cautions")]


@dataclass(frozen=True)
class TermGap:
    """The gap in one reward term, within the chain's horizon and beyond it."""

    within: float
    beyond: float

    @property
    def total(self) -> float:
        """The gap over all steps."""
        return self.within + self.beyond


@dataclass(frozen=True)
class Termination:
    """How the rollouts of one action terminate."""

    fraction: Annotated[float, JsonKey("share")]
    median_steps: Annotated[float | None, JsonKey("after")]  # None if none terminates


@dataclass(frozen=True)
class GapDecomposition:
    """The gap, split by reward term and by time."""

    terms: dict[str, TermGap]
    beyond_horizon: float
    returns: list[float]
    terminations: Annotated[list[Termination], JsonKey("ending")]


@dataclass(frozen=True)
class Divergence:
    """The first state variable in which the rollouts of the two actions differ."""

    step: int
    variable: str
    values: list[Value]


@dataclass(frozen=True)
class Trajectories:
    """The typical trajectories that follow the two actions."""

    divergence: Divergence | None
    first_action_change: Annotated[int | None, JsonKey("acts_otherwise")]  # the step, after the decision
    median_states: Annotated[dict[str, list[list[float]]], JsonKey("futures")]  # variable -> [2][steps]
    cumulative_returns: Annotated[list[list[float]], JsonKey("earned")]  # [2][steps + 1]


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The gap as measured in the real environment."""

    comparison: Annotated[Comparison, INLINE]
    decomposition: Annotated[GapDecomposition | None, INLINE] = None


@dataclass(frozen=True, kw_only=True)
class SingleAgentAnswer:
    """The explanation of one step. The optional fields answer a why-not question."""

    decision: Annotated[Decision, INLINE]
    alternative: Annotated[str | None, JsonKey("rather_than")]  # the action that the chain contrasts with
    horizon: int
    chain: Annotated[Chain, INLINE]
    has_effects: Annotated[bool, OMITTED]  # whether a chain could be looked for
    inputs: Annotated[InputAnalysis, INLINE]  # empty if the policy cannot be asked about other states
    reliability: Annotated[Reliability, JsonKey("trust")]
    is_unnamed: Annotated[bool, OMITTED]
    comparison: Annotated[Comparison | None, INLINE] = None
    gamma: float | None = None
    decomposition: Annotated[GapDecomposition | None, INLINE] = None
    trajectories: Annotated[Trajectories | None, INLINE] = None
    verification: Annotated[Verification | None, JsonKey("verified")] = None
