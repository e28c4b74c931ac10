"""The answer of the Rock-Paper-Scissors explainer."""

from dataclasses import dataclass
from typing import Annotated

from whyrl.core.json_format import INLINE, JsonKey
from whyrl.explanations.answers import Chain, Comparison, Decision


@dataclass(frozen=True, kw_only=True)
class PastThrow:
    """An earlier round of the match, and the agent's attention weight on it."""

    step: int
    agent_throw: Annotated[str, JsonKey("mine")]
    opponent_throw: Annotated[str, JsonKey("theirs")]
    attention: float


@dataclass(frozen=True)
class PredictorAttention:
    """The agent's attention weight on one of its fixed predictors of the opponent's next throw."""

    predictor: str
    rotation: int  # 0: the predicted throw; 1: the throw that beats it; 2: the throw that loses to it
    attention: float


@dataclass(frozen=True)
class RPSVerification:
    """What the opponent really threw, and the gap on that one throw."""

    return_gap: float
    opponent_throw: Annotated[str, JsonKey("their_throw")]


@dataclass(frozen=True, kw_only=True)
class RPSAnswer:
    """The explanation of one throw. The optional fields answer a why-not question."""

    decision: Annotated[Decision, INLINE]
    chain: Annotated[Chain, INLINE]  # always empty
    opponent: str
    falling_back: bool  # The agent has been losing, and plays uniformly at random.
    opponent_probabilities: Annotated[dict[str, float], JsonKey("prediction")]
    past_throws: list[PastThrow]
    predictors: list[PredictorAttention]
    prediction_accuracy: Annotated[float | None, JsonKey("foreseen")]  # over the earlier throws of the match
    comparison: Annotated[Comparison | None, INLINE] = None
    # The part of the gap that is expected on this throw, if the agent predicts its opponent.
    immediate_gap: Annotated[float | None, JsonKey("gap_on_this_throw")] = None
    verification: Annotated[RPSVerification | None, JsonKey("verified")] = None
