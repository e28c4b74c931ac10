"""Names, parses and enumerates the actions of a single-agent environment.

An action here is one row in the layout of `ActionLayout`: discrete indices, then continuous values that are
scaled to [-1, 1].
"""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observed_variables import action_variables
from whyrl.core.variables import Variable
from whyrl.evaluation.setup import EvalSetup
from whyrl.play.terminal import parse_move

MIN_DISTANCE = 0.2
"""Two actions count as different from this `distance` on: a tenth of a continuous variable's range."""
_MAX_TEXT_LENGTH = 10_000


class IllegalAction(InputError):
    """An action that the environment has, but that is not legal at the step in question."""


class NamedActions(NamedTuple):
    """An action space together with the names of its variables and of their values."""

    layout: ActionLayout
    variables: tuple[Variable, ...]
    units: Mapping[str, str] = {}  # by the name of a variable

    @staticmethod
    def from_setup(eval_setup: EvalSetup) -> "NamedActions":
        """Return the actions of an environment, under the names that it declares."""
        layout = eval_setup.env_spaces.actions
        return NamedActions(layout, action_variables(layout, eval_setup.declared_variables))

    def values(self, action: np.ndarray) -> np.ndarray:
        """Return the value of each action variable, in the environment's own units."""
        return self.layout.to_env_values(action[None])[0]

    def name(self, action: np.ndarray) -> str:
        """Return the name of an action, such as `push_left` or `flow=0.5, horn=0`."""
        return self.name_values(self.values(action))

    def name_values(self, values: np.ndarray) -> str:
        """Return the name of an action that is given in the environment's own units."""
        pairs = zip(self.variables, values, strict=True)
        texts = {variable.name: variable.format_value(value) for variable, value in pairs}
        if len(self.variables) == 1 and self.variables[0].categories:
            (category,) = texts.values()
            if not re.fullmatch(r"-?\d+", category):
                return category
        return ", ".join(f"{name}={text} {self.units.get(name, '')}".rstrip() for name, text in texts.items())

    def raw_values(self, raw_actions: Sequence[Any]) -> np.ndarray:
        """Return [actions, variables]: the values in some members of the action space."""
        if isinstance(self.layout.space, spaces.Discrete):  # the common case, many times as quick
            with contextlib.suppress(ValueError):  # Some are numbers and others arrays.
                return np.array(raw_actions, float).reshape(-1, 1)
        return np.reshape([self.layout.flatten(action) for action in raw_actions], (-1, len(self.variables)))

    def encode(self, raw_actions: Sequence[Any]) -> np.ndarray:
        """Return the rows [actions, width] of some members of the action space."""
        return self.layout.from_env_values(self.raw_values(raw_actions))

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how much rows of actions differ, from 0 to 1.

        Another discrete choice counts as 1, and so does half the range of a continuous variable.
        """
        return np.abs(first.astype(float) - second).clip(max=1).max(-1)

    def choice_names(self) -> list[str]:
        """Return a name for each entry of the action mask: each value of each discrete variable."""
        layout = self.layout
        if layout.width == 1 and not layout.num_continuous:
            return [self.name(np.array([index])) for index in range(layout.mask_size)]
        names = []
        for position, size in enumerate(layout.discrete_sizes.tolist()):
            rows = np.zeros((size, layout.width), layout.dtype)
            rows[:, position] = np.arange(size)
            values = layout.to_env_values(rows)
            column = np.ptp(values, axis=0).argmax()  # the variable that this position of a row controls
            variable = self.variables[column]
            names += [f"{variable.name}={variable.format_value(value)}" for value in values[:, column]]
        return names

    def alternatives(
        self, chosen: np.ndarray, legal: np.ndarray, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Return [alternatives, width]: the legal neighbours of `chosen`, sorted by the policy's `scores`.

        A neighbour differs in one discrete variable, or by half the range in one or all continuous ones.
        """
        layout, candidates = self.layout, []
        num_discrete = len(layout.discrete_sizes)
        if layout.num_continuous:
            discrete, continuous = chosen[:num_discrete], chosen[num_discrete:]
            clipped = continuous.clip(-1, 1)
            shifted = np.where(clipped > 0, clipped - 1, clipped + 1)
            candidates.append(np.concatenate((discrete, shifted)))
            if len(continuous) > 1:
                one_shifted = np.where(np.eye(len(continuous), dtype=bool), shifted, continuous)
                candidates += [np.concatenate((discrete, row)) for row in one_shifted]
        for column, size in enumerate(layout.discrete_sizes.tolist()):
            candidates += [np.where(np.arange(len(chosen)) == column, index, chosen) for index in range(size)]
        rows = np.array(candidates, layout.dtype)
        differs = (layout.to_env_values(rows) != self.values(chosen)).any(1)
        rows = rows[differs & layout.is_legal(rows, np.tile(legal, (len(rows), 1)))]
        return rows if scores is None else rows[np.argsort(-scores[rows[:, 0]], kind="stable")]

    def parse(self, request: Any, chosen: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return the action that the user asked for, or raise InputError.

        `request` is a member of the action space, a name, numbers, a dict, or `NAME=VALUE,...`. Variables
        that it does not mention keep their values from `chosen`.
        """
        values = self.values(chosen)
        names = dict(enumerate(variable.name for variable in self.variables))
        assignments = self._split(request)
        is_complete = len(assignments) == len(names) or all(name for name, _ in assignments)
        if not assignments or not is_complete:
            raise self._error(f"{short_repr(request)} is not an action. Write one as in {self.name(chosen)}.")
        for position, (name, text) in enumerate(assignments):
            column = parse_move(name, names) if name else position
            if column is None:
                hint = did_you_mean(name, names.values())
                raise self._error(f"The action has no variable {short_repr(name)}.{hint}")
            value = _parse_value(self.variables[column], text, *self.layout.bounds[:, column])
            if value is None:
                hint = did_you_mean(text, self.variables[column].categories)
                raise self._error(f"{short_repr(text)} is not a value of {names[column]}.{hint}")
            values[column] = value
        action = self.layout.from_env_values(values[None])[0]
        if not self.layout.is_legal(action[None], legal[None])[0]:
            legal_names = [self.name(row) for row in (chosen, *self.alternatives(chosen, legal))]
            raise IllegalAction(
                f"{self.name(action)} is not legal at this step. "
                f"These are: {join_truncated(legal_names, separator='; ')}."
            )
        return action

    def _split(self, request: Any) -> list[tuple[str, str]]:
        """Return (variable name or "", value as text) pairs. The list is empty if `request` is no action."""
        variables = self.variables
        if isinstance(request, Mapping) and set(request) <= {variable.name for variable in variables}:
            return [(name, _scalar_text(value)) for name, value in request.items()]
        if not isinstance(request, str):
            try:
                return [("", repr(value)) for value in self.layout.flatten(request).tolist()]
            except InputError:
                return []
        text = request.strip()
        if len(text) > _MAX_TEXT_LENGTH:
            return []
        if len(variables) == 1 and parse_move(text, dict(enumerate(variables[0].categories))) is not None:
            return [("", text)]
        if text[:1] + text[-1:] in ("[]", "()"):
            text = text[1:-1]
        # A comma inside a name such as valve[0,1] is not a separator.
        pieces = re.split(r",(?![\d,]*\])", text) if re.search("[,=]", text) else text.split()
        assignments = [piece.rpartition("=") for piece in pieces]
        return [(name.strip(), value.strip()) for name, _, value in assignments]

    def _error(self, message: str) -> InputError:
        """Return an error whose `message` is followed by the valid values of each variable."""
        ranges = [
            f"{variable.name} is one of {join_truncated(variable.categories)}"
            if variable.categories
            else f"{variable.name} is from {low:g} to {high:g}"
            for variable, (low, high) in zip(self.variables, self.layout.bounds.T, strict=True)
        ]
        return InputError(f"{message} Here {join_truncated(ranges, separator='; ')}.")


def _scalar_text(value: Any) -> str:
    is_numpy_scalar = getattr(value, "size", 0) == 1
    return str(value.item() if is_numpy_scalar else value)


def _parse_value(variable: Variable, text: str, low: float, high: float) -> float | None:
    """Return the value that `text` names or spells, or None if the variable cannot take it."""
    names = ("false", "true") if variable.kind == "boolean" else variable.categories
    if (index := parse_move(text, dict(enumerate(names, variable.first_index)))) is not None:
        return index
    try:
        value = float(text)
    except ValueError:
        return None
    is_real = variable.kind == "real"
    # A float32 bound differs slightly from the decimal number that the user types for it.
    tolerance = 1e-6 * abs(value) if is_real else 0.0
    is_in_range = np.isfinite(value) and low - tolerance <= value <= high + tolerance
    return value if is_in_range and (is_real or value % 1 == 0) else None
