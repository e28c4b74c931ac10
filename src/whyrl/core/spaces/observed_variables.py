"""The entries of an observation or an action, as named and typed variables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.tree import Leaf, discrete_ranges, leaves
from whyrl.core.variables import Type, Variable, Variables


class StateVariables:
    """Reads and writes the variables in flat observations. Images, text, sequences and graphs hold none.

    A *state* is a row with one number for each variable, where a discrete one is its value and not one-hot.

    Attributes:
        variables: Their names and types, as the space implies them.
        locations: The leaf of the space that holds each, and its index among that leaf's entries.
        offsets: Where each begins in the vector of one frame.
        bounds: Their lowest and highest values, [2, variables].
        are_whole_observation: Whether the observation holds nothing else.
    """

    def __init__(self, layout: ObservationLayout) -> None:
        self.layout = layout
        parts = [part for part in layout.parts if not part.leaf.convert]
        self.are_whole_observation = len(parts) == len(layout.leaves)
        self.variables = tuple(_variables_of((part.leaf for part in parts), "observation"))
        self.locations: list[tuple[Leaf, int]] = []
        offsets: list[int] = []
        for part in parts:
            starts = part.one_hot.offsets if part.one_hot else range(part.entries.start, part.entries.stop)
            self.locations += [(part.leaf, index) for index in range(len(starts))]
            offsets += list(starts)
        self.offsets = np.array(offsets, np.int64)
        self._one_hot_sizes = np.array([len(variable.categories) for variable in self.variables], np.int64)
        self._first_indices = np.array([variable.first_index for variable in self.variables], np.int64)
        discrete_bounds = [self._first_indices, self._first_indices + self._one_hot_sizes - 1]
        self.bounds = np.where(self._one_hot_sizes, discrete_bounds, layout.bounds[:, self.offsets])

    def read(self, obs: np.ndarray) -> np.ndarray:
        """Return the states [rows, variables] that the latest frames of `obs` [rows, size] show."""
        vector = self.layout.vector(obs[:, -self.layout.frame_size :])
        state = vector[:, self.offsets].astype(np.float64)
        for index in np.flatnonzero(self._one_hot_sizes):
            start = self.offsets[index]
            one_hot = vector[:, start : start + self._one_hot_sizes[index]]
            state[:, index] = one_hot.argmax(1) + self._first_indices[index]
        return state

    def write(self, obs: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return a copy of `obs` [rows or 1, size] whose latest frames show `state` [rows, variables]."""
        obs = np.array(np.broadcast_to(obs, (len(state), obs.shape[1])), order="C")
        vector = self.layout.frame_vectors(obs)[:, -1]
        vector[:, self.offsets] = state
        for index in np.flatnonzero(self._one_hot_sizes):
            start, value = self.offsets[index], state[:, index].round().clip(*self.bounds[:, index])
            vector[:, start : start + self._one_hot_sizes[index]] = 0
            vector[np.arange(len(obs)), start + value.astype(np.int64) - self._first_indices[index]] = 1
        return obs

    def encode(self, state: np.ndarray) -> np.ndarray:
        """Return observations [rows, size] whose latest frames show `state`, with zeros elsewhere."""
        return self.write(np.zeros((1, self.layout.size), self.layout.dtype), state)

    def mask_columns(self, env_spaces: Spaces) -> np.ndarray:
        """Return the indices of the variables that make up the action mask, if the observation has one."""
        path = env_spaces.mask_path
        is_mask = [path is not None and leaf.path[: len(path)] == path for leaf, _ in self.locations]
        columns = np.flatnonzero(is_mask)
        return columns if len(columns) == env_spaces.actions.env_mask_size else columns[:0]


class ObservedVariable(NamedTuple):
    """One of the variables of an observation."""

    state: StateVariables
    column: int

    def read(self, obs: np.ndarray) -> np.ndarray:
        """Return its values [batch] in the latest frame of `obs` [batch, frames * frame size]."""
        return self.state.read(obs)[:, self.column]


def observed_variables(
    layout: ObservationLayout, declared: Sequence[str] = ()
) -> dict[str, ObservedVariable]:
    """Return each variable under its space's name for it, and under any `declared` one."""
    state = StateVariables(layout)
    found = {
        variable.name: ObservedVariable(state, column) for column, variable in enumerate(state.variables)
    }
    return dict(zip(declared, found.values(), strict=True)) | found if len(declared) == len(found) else found


def action_variables(actions: ActionLayout, declared: Variables | None) -> tuple[Variable, ...]:
    """Return the variables of an action space, with any declared names and types."""
    quantities = {name for part in actions.quantities for name in part.leaf.entry_names("action")}
    variables = [
        variable._replace(kind="integer", categories=()) if variable.name in quantities else variable
        for variable in _variables_of(leaves(actions.space), "action")
    ]
    types = declared.action if declared else {}
    if len(variables) == 1 and not types:
        return (variables[0]._replace(name="action"),)
    return apply_declaration(variables, types, "action")


def apply_declaration(
    variables: Sequence[Variable], declared: Mapping[str, Type], part: str
) -> tuple[Variable, ...]:
    """Return the variables with their declared names and types.

    Names that the space already has are matched by name, because Gymnasium may sort a Dict's keys. Other
    names are matched by position.
    """
    names = [variable.name for variable in variables]
    if set(declared) <= set(names):
        return tuple(
            variable.declared_as(variable.name, declared.get(variable.name)) for variable in variables
        )
    listing = ", ".join(names)
    if len(declared) != len(variables):
        raise InputError(
            f"The {part} has {len(variables)} entries ({listing}), but {len(declared)} are named."
        )
    for index, name in enumerate(declared):
        if name in names and names[index] != name:
            raise InputError(f"Name the {part} in the order of its space, or by its own names: {listing}.")
    return tuple(
        variable.declared_as(name, kind)
        for variable, (name, kind) in zip(variables, declared.items(), strict=True)
    )


def _variables_of(parts: Iterable[Leaf], root_name: str) -> list[Variable]:
    """Return one variable for each entry of some leaves of a space, with the type that the leaf implies."""
    variables = []
    for leaf in parts:
        names = leaf.entry_names(root_name)
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            for name, first, size in zip(names, *discrete_ranges(leaf.space), strict=True):
                categories = tuple(map(str, range(first, first + size)))
                variables.append(Variable(name, "categorical", categories, int(first)))
        elif isinstance(leaf.space, spaces.MultiBinary) or leaf.space.dtype == bool:
            variables += [Variable(name, "boolean") for name in names]
        else:
            variables += [
                Variable(name, "real" if leaf.space.dtype.kind == "f" else "integer") for name in names
            ]
    return variables
