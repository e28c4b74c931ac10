"""Transitions as a table of variables. Edges run only from its inputs to its outputs."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.variables import Variable

MAX_VARIABLES = 100
MAX_CATEGORIES = 1000
BLOCK_STEPS = 10
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Schema:
    state: tuple[Variable, ...]
    action: tuple[Variable, ...]
    outcomes: tuple[Variable, ...]

    def __post_init__(self) -> None:
        every = (*self.state, *self.action, *self.outcomes)
        check_variable_count(len(every))
        if (categories := sum(len(variable.categories) for variable in every)) > MAX_CATEGORIES:
            raise InputError(
                f"The choices have {categories:,} values in all, and the limit of a causal model is "
                f"{MAX_CATEGORIES:,}. Declare large counts as int."
            )
        for names in (self.input_names, self.output_names):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"Two variables are called {twice[0]}. Rename one.")

    @cached_property
    def inputs(self) -> tuple[Variable, ...]:
        return (*self.state, *self.action)

    @cached_property
    def outputs(self) -> tuple[Variable, ...]:
        """A state has the same place among the outputs as among the inputs."""
        return (*(variable.next for variable in self.state), *self.outcomes)

    @property
    def input_names(self) -> list[str]:
        return [variable.name for variable in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [variable.name for variable in self.outputs]

    def as_data(self) -> dict[str, Any]:
        parts = {"state": self.state, "action": self.action, "outcomes": self.outcomes}
        return {part: [variable._asdict() for variable in members] for part, members in parts.items()}

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Schema":
        def variable(saved: dict[str, Any]) -> Variable:
            return Variable(**saved)._replace(categories=tuple(saved["categories"]))

        return Schema(*(tuple(map(variable, data[part])) for part in ("state", "action", "outcomes")))


def check_variable_count(variables: int) -> None:
    if variables > MAX_VARIABLES:
        raise InputError(
            f"There are {variables:,} variables, and the limit of a causal model is {MAX_VARIABLES}. "
            "Give it the ones that matter."
        )


class Transitions(NamedTuple):
    """In the environment's own units. A choice is its number."""

    inputs: np.ndarray  # [rows, inputs] float64
    outputs: np.ndarray  # [rows, outputs] float64
    block: np.ndarray  # [rows]: neighbours in time share a block, and are held out together

    def select(self, chosen: np.ndarray | slice) -> "Transitions":
        return Transitions(*(column[chosen] for column in self))

    def concatenate(self, later: "Transitions") -> "Transitions":
        """Return both in one table, with blocks of their own."""
        later = later._replace(block=later.block + self.block.max() + 1)
        return Transitions(*map(np.concatenate, zip(self, later, strict=True)))

    def split(self, held_out_share: float) -> tuple["Transitions", "Transitions"]:
        """Those to learn from, and those to judge on. A block stays on its side as the table grows."""
        held_out = (self.block + 1) * _GOLDEN % 1 < held_out_share
        return self.select(~held_out), self.select(held_out)

    def subsample(self, rows: int) -> "Transitions":
        """Evenly spread."""
        count = len(self.block)
        return self if count <= rows else self.select(np.arange(rows) * count // rows)


def block_indices(row: np.ndarray, *, num_envs: int) -> np.ndarray:
    """For rows that take the copies in turn."""
    return row // (num_envs * BLOCK_STEPS) * num_envs + row % num_envs
