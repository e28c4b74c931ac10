"""The types of the results that run.json records, which are checked whenever it is read."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError


class _Results(BaseModel):
    """The entries that are shown or returned as they were saved. A run that has not finished lacks most."""

    model_config = ConfigDict(strict=True, defer_build=True)

    status: str = ""
    steps: int = 0
    train_seconds: float = 0.0
    exact: bool = True
    mean_return: float | None = None
    standard_error: float | None = None
    interval: list[float] | None = None
    episodes: int = 0
    cut_episodes: int = 0
    terminated_rate: float | None = None
    mean_length: float | None = None
    success_rate: float | None = None
    mean_cost: float | None = None
    keeps_limit: bool | None = None
    baselines: dict[str, Any] | None = None
    remarks: list[str] = []
    demonstration_steps: int | None = None
    demonstration_episodes: int = 0
    demonstration_return: float | None = None
    estimate: dict[str, Any] | None = None


def require_result_types(record: dict[str, Any]) -> None:
    """Raise ValueError, naming the entry, if a result in run.json has the wrong type."""
    try:
        _Results.model_validate(record)
    except ValidationError as error:
        raise ValueError(f"its {error.errors()[0]['loc'][0]} has the wrong type") from None
