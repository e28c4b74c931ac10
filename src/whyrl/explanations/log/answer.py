"""The answer about one row of a log."""

from dataclasses import dataclass
from typing import Annotated, Any

from whyrl.core.json_format import INLINE, JsonKey
from whyrl.explanations.answers import Chain, Comparison
from whyrl.explanations.single_agent.answer import Attribution


@dataclass(frozen=True, kw_only=True)
class LogAnswer:
    """What a player would do at a row, and what the model expects of that beside another action."""

    row: Annotated[int, JsonKey("step")]
    log: str
    state: dict[str, Any]
    action: dict[str, Any]
    action_name: str
    logged_action: dict[str, Any]
    logged_action_name: str
    is_unseen: bool  # whether the logged policy hardly ever took that action in such a state
    attributions: Annotated[list[Attribution], JsonKey("attribution")]
    horizon: int
    chain: Annotated[Chain, INLINE]  # Each link is the action's total effect, by all paths.
    comparison: Annotated[Comparison, INLINE]
    gamma: float
    method: str = "model"
