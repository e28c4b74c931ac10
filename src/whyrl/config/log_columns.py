"""The columns of a log that a policy reads and sets, as its settings record them."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from whyrl.core.variables import Variable

MAX_HISTORY = 500


class Column(BaseModel):
    """One column of the state or the action.

    Networks and models see its *code*: the index of its value if it is discrete, and otherwise the value.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    name: str
    position: Annotated[int, Field(ge=0)]  # among the log's state columns, or its action columns
    entry: Annotated[int, Field(ge=0)]  # among the variables of the observation, or of the action
    low: float
    high: float
    typical: float  # its mean code or, if it is discrete, its most frequent one
    values: tuple[float, ...] = ()  # those of a discrete column
    labels: tuple[str, ...] = ()  # the text that each of `values` stands for, if the column holds text
    is_integer: bool = False
    history: Annotated[int, Field(ge=0, le=MAX_HISTORY)] = 0  # how many earlier values are remembered

    @property
    def variable(self) -> Variable:
        """The variable whose values are this column's codes."""
        if self.values:
            return Variable(
                self.name, "categorical", self.labels or tuple(f"{each:g}" for each in self.values)
            )
        return Variable(self.name, "integer" if self.is_integer else "real")

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the code of each value. A discrete column takes its nearest."""
        if not self.values:
            return values
        order = np.argsort(self.values)
        known = np.array(self.values)[order]
        codes = order[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
        return np.where(np.isnan(values), np.nan, codes)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the value of each code."""
        if self.values:
            return np.array(self.values)[codes.astype(np.int64)]
        return np.rint(codes) if self.is_integer else codes

    def to_cells(self, codes: np.ndarray) -> list[Any]:
        """Return codes as the log would hold them: as text, whole numbers or real ones."""
        if self.labels:
            return [self.labels[int(code)] for code in codes]
        return self.decode(codes).astype(np.int64 if self.is_integer else float).tolist()

    def read_cell(self, cell: Any) -> float:
        """Return the value of a number or a label in any letter case, or raise ValueError or TypeError."""
        if self.labels:
            return self.values[[label.lower() for label in self.labels].index(str(cell).strip().lower())]
        return float(np.asarray(cell).item())


class LogColumns(BaseModel):
    """The columns that a policy reads and sets."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    state: tuple[Column, ...] = Field(min_length=1)
    action: tuple[Column, ...] = Field(min_length=1)
    num_logged_states: int  # including any twin sensors, which are not read
    num_digests: Annotated[int, Field(ge=0, le=10**8)] = 0  # of the rows that the policy has learned from
    keeps_range: bool = True  # whether actions stay within the range of the log

    @property
    def inputs(self) -> tuple[Column, ...]:
        """The state columns, and then the action columns."""
        return (*self.state, *self.action)

    @property
    def max_history(self) -> int:
        """The number of earlier steps that are remembered."""
        return max(column.history for column in self.inputs)

    def with_history(self, history: dict[str, int]) -> "LogColumns":
        """Return these columns, remembering at least so many earlier values of each that is named."""

        def deepened(columns: tuple[Column, ...]) -> tuple[Column, ...]:
            return tuple(
                column.model_copy(update={"history": max(column.history, history.get(column.name, 0))})
                for column in columns
            )

        return self.model_copy(update={"state": deepened(self.state), "action": deepened(self.action)})
