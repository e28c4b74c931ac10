"""The answer of the saliency explainer."""

from dataclasses import dataclass
from typing import Annotated

from whyrl.core.json_format import INLINE, JsonKey
from whyrl.explanations.answers import Chain, Comparison, Decision


@dataclass(frozen=True, kw_only=True)
class SaliencyAnswer:
    """The explanation of one step by saliency. The optional fields answer a why-not with real rollouts."""

    decision: Annotated[Decision, INLINE]
    chain: Annotated[Chain, INLINE]  # always empty
    saliency: list[list[float]] | dict[str, float] | None  # a grid over the image, or a weight by variable
    comparison: Annotated[Comparison | None, INLINE] = None
    gamma: float | None = None
    max_rollout_steps: Annotated[int | None, JsonKey("look_ahead")] = None
