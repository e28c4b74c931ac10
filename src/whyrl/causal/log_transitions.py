"""Turning a logged table into typed variables and transitions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from whyrl.causal.factorisation import check_types
from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.core.errors import InputError, short_repr
from whyrl.core.variables import Variable
from whyrl.data.logs.columns import assign_roles, rows_with_successor, with_canonical_names
from whyrl.data.logs.tables import Table, read_table

_MAX_NUMBERED_ACTIONS = 32  # An integer action with a wider range is a count, not a category.


def table_to_transitions(
    table: Table, *, actions: Sequence[str] = (), names: Sequence[str] = ()
) -> tuple[Schema, Transitions]:
    """Return the variables and transitions of a log, with types inferred from the values.

    The next state is in the same row or, failing that, in the following one. `actions` names the action
    columns, and `names` renames the state variables.
    """
    table = with_canonical_names(table)
    roles = assign_roles(table, actions=actions)
    if names and len(names) != len(roles.state):
        raise InputError(
            f"The state has {len(roles.state)} entries ({', '.join(roles.state)}), "
            f"but {len(names)} are named."
        )

    rows = np.arange(len(table[roles.state[0]])) if roles.next_state else rows_with_successor(table)
    state = []
    for column, name in zip(roles.state, names or roles.state, strict=True):
        next_values = table[roles.next_state[column]] if roles.next_state else table[column][rows + 1]
        state.append(_infer_variable(name, table[column][rows], next_values))
    action = [_infer_variable(name, table[name][rows], is_action=True) for name in roles.action]
    outcomes = [_infer_variable(name, table[name][rows]) for name in roles.outcomes]

    schema = Schema(
        state=tuple(variable for variable, _ in state),
        action=tuple(variable for variable, _ in action),
        outcomes=tuple(variable for variable, _ in outcomes),
    )
    inputs = np.column_stack([values[0] for _, values in (*state, *action)])
    outputs = np.column_stack([values[-1] for _, values in (*state, *outcomes)])
    return schema, Transitions(inputs, outputs, block_indices(np.arange(len(rows)), num_envs=1))


def read_log_for_schema(schema: Schema, path: Path) -> Transitions:
    """Read a log of an environment whose variables are known. Columns match by name, or else by order."""
    table = read_table(path)
    actions = [variable.name for variable in schema.action if variable.name in table]
    log_schema, data = table_to_transitions(table, actions=actions)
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


def _infer_variable(name: str, *columns: np.ndarray, is_action: bool = False) -> tuple[Variable, np.ndarray]:
    """Return the variable that the values imply, and the values as numbers [columns, rows]."""
    if len({column.dtype.kind for column in columns}) > 1:
        raise InputError(f"{name} is text on one side of a step and a number on the other.")
    values = np.array(columns)
    distinct, indices = np.unique(values, return_inverse=True)
    if values.dtype.kind == "U":
        variable = Variable(name, "categorical", tuple(distinct.tolist()))
        return variable, indices.reshape(values.shape).astype(float)
    if not len(distinct) or (distinct % 1).any():
        return Variable(name), values
    if is_action and np.ptp(distinct) < _MAX_NUMBERED_ACTIONS:
        numbers = range(int(distinct[0]), int(distinct[-1]) + 1)
        return Variable(name, "categorical", tuple(map(str, numbers)), numbers[0]), values
    return Variable(name, "boolean" if set(distinct) == {0, 1} else "integer"), values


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
