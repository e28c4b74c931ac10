"""Matches the columns of a log with the variables of an environment, and gives a log spaces of its own."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from whyrl.config.log_columns import Column, LogColumns
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observed_variables import StateVariables, action_variables, apply_declaration
from whyrl.core.variables import Variable, Variables
from whyrl.data.logs.columns import key

_ACTION_PREFIX = "action."


def own_spaces(columns: LogColumns) -> tuple[spaces.Dict, spaces.Dict]:
    """Return observation and action spaces with a key for each column. Text is the index of its label."""

    def space(column: Column, low: float, high: float) -> spaces.Space:
        return spaces.Discrete(len(column.labels)) if column.labels else spaces.Box(low, high, (), np.float64)

    return (
        spaces.Dict([(column.name, space(column, -np.inf, np.inf)) for column in columns.state]),
        spaces.Dict([(column.name, space(column, column.low, column.high)) for column in columns.action]),
    )


def variables_of(
    env_spaces: Spaces, declared: Variables | None
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """Return an environment's state and action variables, or raise InputError if a log cannot hold it."""
    state = StateVariables(env_spaces.observations)
    if env_spaces.num_players > 1 or not state.are_whole_observation:
        raise InputError("A log holds the steps of one agent that observes numbers, and no image or text.")
    named = apply_declaration(state.variables, declared.state if declared else {}, "state")
    return named, action_variables(env_spaces.actions, declared)


def logged_action_names(variables: Sequence[Variable]) -> list[str]:
    """Return names for an action's columns that mark them as the action."""
    if len(variables) == 1:
        return ["action"]
    return [
        each.name if each.name.startswith("action[") else _ACTION_PREFIX + each.name for each in variables
    ]


def bind(columns: LogColumns, env_spaces: Spaces, declared: Variables | None, env: str) -> LogColumns:
    """Return the columns with the `entry` of each in an environment, or raise InputError.

    They match by name. They match by order if either side has no names of its own.
    """
    state, action = variables_of(env_spaces, declared)
    if len(action) != len(columns.action):
        raise InputError(
            f"The log's action is {_listing(columns.action)}, but that of {env} is {_listing(action)}."
        )
    return columns.model_copy(
        update={
            "state": _bind_part(columns.state, state, columns.num_logged_states, "observation", env),
            "action": _bind_part(columns.action, action, len(columns.action), "action", env),
        }
    )


def recode(codes: np.ndarray, source: Column, target: Column) -> np.ndarray:
    """Return the codes of one column as those of another that holds the same thing."""
    if source.labels and target.labels:
        return _label_indices(source, target.labels, "the other side")[codes.astype(np.int64)].astype(float)
    if source.labels or target.labels:
        raise InputError(f"{source.name} is text on one side and a number on the other.")
    return target.encode(source.decode(codes))


def _bind_part(
    columns: Sequence[Column], variables: Sequence[Variable], num_logged: int, part: str, env: str
) -> tuple[Column, ...]:
    def short(name: str) -> str:
        return key(name).removeprefix(_ACTION_PREFIX)

    def are_unnamed(named: Sequence[Column | Variable]) -> bool:
        return all(key(each.name).partition("[")[0] == part for each in named)

    names = [short(variable.name) for variable in variables]
    if all(short(column.name) in names for column in columns):
        entries = [names.index(short(column.name)) for column in columns]
    elif num_logged == len(variables) and (num_logged == 1 or are_unnamed(columns) or are_unnamed(variables)):
        entries = [column.position for column in columns]
    else:
        raise InputError(
            f"The log has {_listing(columns)}, but the {part} of {env} is {_listing(variables)}. "
            "Give them the same names, or choose the log's columns with --columns and --actions."
        )
    return tuple(
        _bind_column(column, variables[entry], env).model_copy(update={"entry": entry})
        for column, entry in zip(columns, entries, strict=True)
    )


def _bind_column(column: Column, variable: Variable, env: str) -> Column:
    if not column.labels:
        last = variable.first_index + variable.num_classes - 1
        if variable.num_classes and not (
            column.is_integer and variable.first_index <= column.low <= column.high <= last
        ):
            raise InputError(
                f"In the log, {column.name} runs from {column.low:g} to {column.high:g}, "
                f"but in {env} it is a whole number from {variable.first_index} to {last}."
            )
        return column
    indices = _label_indices(column, variable.categories, env)
    return column.model_copy(update={"values": tuple(float(variable.first_index + each) for each in indices)})


def _label_indices(column: Column, labels: Sequence[str], owner: str) -> np.ndarray:
    known = [label.lower() for label in labels]
    for label in column.labels:
        if label.lower() not in known:
            raise InputError(f"{column.name} can be {short_repr(label)}, which {owner} does not know.")
    return np.array([known.index(label.lower()) for label in column.labels])


def _listing(named: Sequence[Column | Variable]) -> str:
    return join_truncated(each.name for each in named)
