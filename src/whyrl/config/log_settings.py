"""What a user can say about the columns of a log."""

import os
import sys
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.config.log_columns import MAX_HISTORY
from whyrl.config.types import Int, split_commas
from whyrl.core.errors import InputError, short_repr

_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", ".npz"}
DATA_FRAME = "DataFrame"  # what a run records in place of the path of its log


def is_data_frame(value: object) -> bool:
    """Return whether a value is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def names_log(player: object) -> bool:
    """Return whether something that stands for a player or a log is a log."""
    if not isinstance(player, str | os.PathLike):
        return is_data_frame(player)
    is_other_folder = os.path.isdir(player) and not Path(player, "run.json").exists()  # noqa: PTH112 (pathlib's can raise)
    return player == DATA_FRAME or Path(player).suffix.lower() in _SUFFIXES or is_other_folder


def declare_log(data: object) -> str:
    """Return what a run records of a log that the user gives: its absolute path, or `DATA_FRAME`."""
    if is_data_frame(data) or data == DATA_FRAME:
        return DATA_FRAME
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"data should be a file, a folder or a pandas DataFrame, not {short_repr(data)}.")
    return str(Path(data).absolute())


class LogSettings(BaseModel):
    """The roles of a log's columns, where their names do not show them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    actions: tuple[str, ...] = Field(default=(), description="The logged columns that are the action.")
    reward: str | None = Field(default=None, description="The logged column that is the reward.")
    cost: str | None = Field(default=None, description="The logged column whose negative is the reward.")
    time: str | None = Field(default=None, description="The logged column that orders the rows.")
    columns: tuple[str, ...] = Field(
        default=(), description="The logged columns that are the state. Unset: all that have no other role."
    )
    ignore: tuple[str, ...] = Field(default=(), description="Logged columns to leave out.")
    lags: Int = Field(
        default=20, ge=0, le=MAX_HISTORY, description="The longest delay to look for in a log, in rows."
    )

    _split_column_names = field_validator("actions", "columns", "ignore", mode="before")(split_commas)
