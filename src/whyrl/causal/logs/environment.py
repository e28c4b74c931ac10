"""Reading the log of an environment whose variables are known."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whyrl.causal.factorisation import check_types
from whyrl.causal.logs.steps import LoggedSteps
from whyrl.causal.transitions import Schema, Transitions
from whyrl.config.log_settings import LogSettings
from whyrl.core.errors import InputError, short_repr
from whyrl.core.variables import Variable
from whyrl.data.logs.log import Log, read_log


def read_log_of(schema: Schema, data: object, settings: LogSettings) -> Log:
    """Read a log whose columns may be named after the schema's variables."""
    variables = tuple(variable.name for variable in (*schema.state, *schema.outcomes))
    actions = tuple(variable.name for variable in schema.action)
    return read_log(data, settings, known_variables=variables, known_actions=actions)


def read_log_for_schema(schema: Schema, path: Path, settings: LogSettings) -> Transitions:
    """Return a log as transitions of the schema. Columns match by name, or else by order."""
    steps = LoggedSteps(read_log_of(schema, path, settings))
    log_schema, data = steps.schema, steps.transitions()
    state = _match_columns(schema.state, log_schema.state, path)
    action = _match_columns(schema.action, log_schema.action, path)
    outcomes = _match_columns(schema.outcomes, log_schema.outcomes, path, by_order=False)

    def convert(
        expected: Sequence[Variable], logged: Sequence[Variable], values: np.ndarray, rest: list[int]
    ) -> np.ndarray:
        """Return the state columns and then the `rest`, ordered and numbered as `expected`."""
        columns = [*state, *(len(log_schema.state) + index for index in rest)]
        values = values[:, columns]
        for index, (variable, column) in enumerate(zip(expected, columns, strict=True)):
            values[:, index] = _renumber_categories(variable, logged[column], values[:, index], path)
        check_types(expected, values)
        return values

    inputs = convert(schema.inputs, log_schema.inputs, data.inputs, action)
    outputs = convert(schema.outputs, log_schema.outputs, data.outputs, outcomes)
    return Transitions(inputs, outputs, data.block)


def _match_columns(
    expected: Sequence[Variable], logged: Sequence[Variable], path: Path, *, by_order: bool = True
) -> list[int]:
    """Return the index in `logged` of each expected variable."""
    expected_names = [variable.name.lower() for variable in expected]
    logged_names = [variable.name.lower() for variable in logged]
    if set(expected_names) <= set(logged_names):
        return [logged_names.index(name) for name in expected_names]
    if by_order and len(expected) == len(logged) and set(expected_names).isdisjoint(logged_names):
        return list(range(len(expected)))
    raise InputError(
        f"{path} should have columns for {', '.join(expected_names)}, "
        f"and has {', '.join(logged_names) or 'none'}."
    )


def _renumber_categories(expected: Variable, logged: Variable, values: np.ndarray, path: Path) -> np.ndarray:
    """Convert category numbers from the log's alphabetical order to the environment's order."""
    if all(label.lstrip("-").isdecimal() for label in logged.categories):
        return values
    known = [label.lower() for label in expected.categories]
    for label in logged.categories:
        if label.lower() not in known:
            raise InputError(
                f"In {path}, {expected.name} is {short_repr(label)}, which is none of its values."
            )
    indices = np.array([known.index(label.lower()) for label in logged.categories])
    return expected.first_index + indices[values.astype(int)]
