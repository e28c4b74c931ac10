"""Converts between an environment's flat observations and actions and the codes of a log's columns."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from whyrl.config.log_columns import Column, LogColumns
from whyrl.core.spaces.actions import ActionLayout, DiscretePart
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.data.logs.history import History

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
_NEVER = -1e9  # the score of an action that the log does not have


class _Entry(NamedTuple):
    """One entry of an action, and where a policy's scores describe it."""

    scores: slice
    values: np.ndarray  # those of a discrete entry; otherwise empty
    centre: float = 0.0
    radius: float = 1.0


def _entries(layout: ActionLayout) -> list[_Entry]:
    entries, logit, mean = list[_Entry](), 0, layout.mask_size
    for part in layout.parts:
        for index in range(part.width):
            if isinstance(part, DiscretePart):
                values = part.to_env_values(np.arange(part.sizes[index])[:, None])[:, index].astype(float)
                entries.append(_Entry(slice(logit, logit := logit + len(values)), values))
            else:
                scale = float(part.centre[index]), float(part.radius[index]) or 1.0
                entries.append(_Entry(slice(mean, mean := mean + 1), np.empty(0), *scale))
    return entries


def like(array: Array, constant: np.ndarray) -> Array:
    """Return a constant as the kind of array that it will be combined with."""
    return constant if isinstance(array, np.ndarray) else array.new_tensor(constant)


def join(parts: list[Array]) -> Array:
    """Return arrays, or tensors, side by side."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, 1)
    import torch

    return torch.cat(parts, 1)


class ColumnAdapter:
    """The conversions for columns that have been bound to some spaces.

    The methods that take an `Array` also run on tensors, for an exported graph.
    """

    def __init__(self, columns: LogColumns, env_spaces: Spaces) -> None:
        self.history, self._columns, self._outer = History(columns), columns, env_spaces.actions
        state = StateVariables(env_spaces.observations)
        # A product with this matrix reads each column, and turns a one-hot into its value.
        self._reader = np.zeros((env_spaces.observations.vector_size, len(columns.state)))
        for index, column in enumerate(columns.state):
            variable, offset = state.variables[column.entry], state.offsets[column.entry]
            values = (
                variable.first_index + np.arange(len(variable.categories)) if variable.categories else [1]
            )
            self._reader[offset : offset + len(values), index] = values
        self._inner_entries, outer = _entries(self.history.spaces.actions), _entries(self._outer)
        self._outer_entries = [outer[column.entry] for column in columns.action]
        self._order = sorted(range(len(outer)), key=lambda index: self._outer_entries[index].scores.start)
        self._entry_indices = [column.entry for column in columns.action]
        self._bounds = np.array([(each.low, each.high) for each in columns.action]).T
        if not columns.keeps_range:
            self._bounds = self._outer.bounds[:, self._entry_indices]

    def read_state(self, obs: Array) -> Array:
        """Return the codes [batch, state columns] in flat observations."""
        values: Any = obs @ like(obs, self._reader)
        if not any(column.values for column in self._columns.state):
            return values
        return join([_encode(each, values[:, [index]]) for index, each in enumerate(self._columns.state)])

    def read_action(self, action: np.ndarray) -> np.ndarray:
        """Return the codes [batch, action columns] of the environment's flat actions."""
        values = self._outer.to_env_values(action)
        return np.hstack([column.encode(values[:, [column.entry]]) for column in self._columns.action])

    def convert_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return a learner's logits and means as the environment's, and the codes of the best action."""
        converted, codes = [], []
        for index, column in enumerate(self._columns.action):
            inner, outer = self._inner_entries[index], self._outer_entries[index]
            own: Any = scores[:, inner.scores]
            if column.values:
                best = own.argmax(1)[:, None]
                value, code = like(scores, np.array(column.values))[best], like(scores, inner.values)[best]
            else:
                value = code = (inner.centre + inner.radius * own).clip(*map(float, self._bounds[:, index]))
                code = code.round() if column.is_integer else code
            codes.append(code)
            if not len(outer.values):
                converted.append(((value if column.values else code) - outer.centre) / outer.radius)
            elif column.values:
                is_same = np.array(column.values)[:, None] == outer.values
                converted.append(own @ like(scores, is_same * 1.0) + like(scores, _NEVER * ~is_same.any(0)))
            else:
                converted.append(-abs(value - like(scores, outer.values)))
        return join([converted[index] for index in self._order]), join(codes)

    def convert_action(self, action: np.ndarray) -> np.ndarray:
        """Return a learner's sampled actions as the environment's."""
        inner, values = self.history.spaces.actions, np.empty((len(action), len(self._columns.action)))
        codes, continuous = inner.to_env_values(action), iter(action[:, len(inner.discrete_sizes) :].T)
        for index, (column, entry) in enumerate(zip(self._columns.action, self._inner_entries, strict=True)):
            value = (
                column.decode(codes[:, index])
                if column.values
                else entry.centre + entry.radius * next(continuous)
            )
            values[:, column.entry] = value.clip(*self._bounds[:, index])
        return self._outer.from_env_values(values)

    def convert_mask(self, legal: np.ndarray) -> np.ndarray:
        """Return the environment's action mask as a learner's. If it allows no class, all are allowed."""
        masks = [np.empty((len(legal), 0), bool)]
        for column, outer in zip(self._columns.action, self._outer_entries, strict=True):
            if column.values:
                mask = (
                    legal[:, outer.scores] @ (outer.values[:, None] == column.values)
                    if len(outer.values)
                    else None
                )
                masks.append(
                    np.ones((len(legal), len(column.values)), bool)
                    if mask is None
                    else mask | ~mask.any(1)[:, None]
                )
        return np.hstack(masks)


def _encode(column: Column, values: Any) -> Any:
    """Return what `Column.encode` does, for `values` [batch, 1] in an array or a tensor."""
    if not column.values:
        return values
    nearest = abs(values - like(values, np.array(column.values))).argmin(1)[:, None]
    return like(values, np.arange(len(column.values), dtype=float))[nearest]
