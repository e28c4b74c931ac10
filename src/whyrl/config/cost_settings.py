"""The settings of the algorithms that can keep a limit on a cost."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from whyrl.config.settings import Settings
from whyrl.core.conditions import CostLimit


class CostSettings(Settings):
    """The additional settings of algorithms that can learn under a limit on a cost."""

    limit_cost: str | None = Field(
        default=None, description="KEY=BUDGET: keep an episode's sum of info[KEY] within BUDGET, on average."
    )

    @field_validator("limit_cost", mode="before")
    @classmethod
    def _read_limit(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            value = [f"{key}={budget}" for key, budget in value.items()]
        if isinstance(value, list | tuple):
            if len(value) != 1:
                raise ValueError("should name one cost. Add several up in the environment, under one key")
            value = value[0]
        return None if value is None else str(CostLimit.parse(str(value)))

    @property
    def cost_limit(self) -> CostLimit | None:
        """The key and the budget that `limit_cost` gives, if it is set."""
        return None if self.limit_cost is None else CostLimit.parse(self.limit_cost)
