"""Transitions as a table of named variables.

The *inputs* of a transition are its state and action variables. Its *outputs* are the next state and the
*outcomes*, such as the reward. Edges of the causal graph run only from inputs to outputs.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.variables import Kind, Variable

MAX_VARIABLES = 100
MAX_CATEGORIES = 1000
BLOCK_STEPS = 10
# Where an environment has no time limit, collected episodes are cut off here so that their starts vary.
COLLECTION_EPISODE_STEPS = 1000
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples, modulo 1, are evenly spread for any number of blocks.


class VariableData(TypedDict):
    """A variable as JSON files hold it."""

    name: str
    kind: Kind
    categories: tuple[str, ...]
    first: int


@dataclass(frozen=True)
class Schema:
    """The variables of a transition."""

    state: tuple[Variable, ...]
    action: tuple[Variable, ...]
    outcomes: tuple[Variable, ...]
    for_model: bool = field(default=True, compare=False)  # whether the limits of a causal model apply
    lagged: tuple[Variable, ...] = ()  # earlier values of the state or the action, in a log with delays

    def __post_init__(self) -> None:
        if self.for_model:
            self._check_limits()
        for names in (self.input_names, self.output_names):
            if duplicates := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"Two variables are called {duplicates[0]}. Rename one.")

    def _check_limits(self) -> None:
        variables = (*self.inputs, *self.outcomes)
        check_variable_count(len(variables))
        num_categories = sum(len(variable.categories) for variable in variables)
        if num_categories > MAX_CATEGORIES:
            raise InputError(
                f"The categorical variables have {num_categories:,} values in all, and the limit of a causal "
                f"model is {MAX_CATEGORIES:,}. Declare large counts as int."
            )

    @cached_property
    def inputs(self) -> tuple[Variable, ...]:
        """The state variables, then the action variables, then the lagged ones."""
        return (*self.state, *self.action, *self.lagged)

    @cached_property
    def outputs(self) -> tuple[Variable, ...]:
        """The next-state variables, at the same indices as in `inputs`, then the outcomes."""
        return (*(variable.next for variable in self.state), *self.outcomes)

    @property
    def input_names(self) -> list[str]:
        """The names of `inputs`."""
        return [variable.name for variable in self.inputs]

    @property
    def output_names(self) -> list[str]:
        """The names of `outputs`. The next value of `x` is written `x'`."""
        return [variable.name for variable in self.outputs]

    def to_dict(self) -> dict[str, list[VariableData]]:
        """Return the schema in the form that JSON files hold."""

        def encode(variables: tuple[Variable, ...]) -> list[VariableData]:
            return [
                VariableData(name=name, kind=kind, categories=categories, first=first_index)
                for name, kind, categories, first_index in variables
            ]

        parts = {
            "state": encode(self.state),
            "action": encode(self.action),
            "outcomes": encode(self.outcomes),
        }
        return parts | ({"lagged": encode(self.lagged)} if self.lagged else {})

    @staticmethod
    def from_dict(data: dict[str, list[VariableData]]) -> "Schema":
        """Return the schema that `to_dict` wrote."""

        def decode(variables: list[VariableData]) -> tuple[Variable, ...]:
            return tuple(
                Variable(saved["name"], saved["kind"], tuple(saved["categories"]), saved["first"])
                for saved in variables
            )

        state, action, outcomes = (decode(data[part]) for part in ("state", "action", "outcomes"))
        return Schema(state, action, outcomes, lagged=decode(data.get("lagged", [])))


def check_variable_count(num_variables: int) -> None:
    """Raise InputError if there are too many variables for a causal model."""
    if num_variables > MAX_VARIABLES:
        raise InputError(
            f"There are {num_variables:,} variables, and the limit of a causal model is {MAX_VARIABLES}. "
            "Give it the ones that matter; in a log, with --columns or --ignore."
        )


class Transitions(NamedTuple):
    """A table of transitions in the environment's own units. A categorical value is its number."""

    inputs: np.ndarray  # [rows, inputs] float64
    outputs: np.ndarray  # [rows, outputs] float64
    block: np.ndarray  # [rows]: consecutive steps are correlated, so they are held out in blocks

    def select(self, rows: np.ndarray | slice) -> "Transitions":
        """Return the rows that an index array, a mask or a slice picks."""
        return Transitions(*(column[rows] for column in self))

    def concatenate(self, other: "Transitions") -> "Transitions":
        """Return these rows followed by those of `other`, whose blocks are renumbered to stay distinct."""
        other = other._replace(block=other.block + self.block.max() + 1)
        return Transitions(*map(np.concatenate, zip(self, other, strict=True)))

    def split(self, held_out_fraction: float) -> tuple["Transitions", "Transitions"]:
        """Return the training rows and the held-out rows. A block stays on its side as the table grows."""
        held_out = (self.block + 1) * _GOLDEN_RATIO % 1 < held_out_fraction
        return self.select(~held_out), self.select(held_out)

    def subsample(self, max_rows: int) -> "Transitions":
        """Return at most `max_rows` evenly spaced rows."""
        num_rows = len(self.block)
        return self if num_rows <= max_rows else self.select(np.arange(max_rows) * num_rows // max_rows)


def block_indices(row: np.ndarray, *, num_envs: int) -> np.ndarray:
    """Return the block of each row index, where the rows interleave `num_envs` environments."""
    return row // (num_envs * BLOCK_STEPS) * num_envs + row % num_envs
