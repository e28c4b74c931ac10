"""The options of an audit."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.config.types import Float, Int

DEFAULT_MAX_LEAVES, DEFAULT_EPISODES, DEFAULT_MINUTES = 32, 300, 2.8


class AuditOptions(BaseModel):
    """What the user asks of an audit. `whyrl.audit` documents each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    limits: Annotated[tuple[str, ...], Field(max_length=100)]
    max_leaves: Int = Field(ge=1, le=256)
    episodes: Annotated[Int, Field(ge=1, le=100_000)] | None
    minutes: Float = Field(gt=0, le=100_000)
    seed: Int = Field(ge=0, lt=2**31)

    @field_validator("limits", mode="before")
    @classmethod
    def _allow_one_limit(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
