"""The answer of the saliency explainer."""

from dataclasses import dataclass
from typing import Annotated

from whyrl.explanations.answers import Chain, Comparison, Decision
from whyrl.explanations.render.json_format import INLINE, JsonKey


@dataclass(frozen=True, kw_only=True)
class SaliencyAnswer:
    """The explanation of one step by saliency. The optional fields answer a why-not with real rollouts."""

    decision: Annotated[Decision, INLINE]
    chain: Annotated[Chain, INLINE]  # always empty
    saliency: list[list[float]] | dict[str, float]  # a grid over the image, or a weight for each variable
    comparison: Annotated[Comparison | None, INLINE] = None
    num_pairs: Annotated[int | None, JsonKey("pairs")] = None
    max_rollout_steps: Annotated[int | None, JsonKey("look_ahead")] = None
