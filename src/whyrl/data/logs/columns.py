"""Which columns of a log are the state, the action and the outcomes, judged by their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.data.logs.tables import Table

_ALIASES = {
    "observation": ("obs", "observations", "state", "states"),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminal", "terminals", "terminations", "done", "dones"),
    "truncated": ("truncations", "timeout", "timeouts"),
    "episode": ("episodes", "episode_id"),
}
_CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}
_NAME_PARTS = re.compile(r"(next_)?(.*?)((?:\[\d+\])?'?)", re.IGNORECASE | re.DOTALL)
_ACTION_NAME = re.compile(r"action($|[\[_.\d])", re.IGNORECASE)
_OUTCOME_NAMES = ("reward", "terminated")
_EPISODE_MARKERS = ("truncated", "episode", "step")


class ColumnRoles(NamedTuple):
    """The names of a log's columns, by role."""

    state: list[str]
    next_state: dict[str, str]  # state column -> its next value; empty if the following row holds that
    action: list[str]
    outcomes: list[str]


def with_canonical_names(table: Table) -> Table:
    """Return the table with common aliases replaced, such as `dones` by `terminated`."""
    renamed = {_canonical_name(name): column for name, column in table.items()}
    if len({name.lower() for name in renamed}) < len(table):
        raise InputError(f"Two of these columns have the same meaning: {', '.join(table)}.")
    return renamed


def assign_roles(table: Table, *, actions: Sequence[str] = ()) -> ColumnRoles:
    """Return the role of each column of a table with canonical names. `actions` names the action columns."""
    by_lowercase = {name.lower(): name for name in table}
    action = []
    for name in actions:
        key = _canonical_name(name).lower()
        if key not in by_lowercase:
            raise InputError(f"There is no column {short_repr(name)}.{did_you_mean(name, table)}")
        action.append(by_lowercase[key])
    action = action or [name for name in table if _ACTION_NAME.match(name)]

    next_state = {}
    for name in table:
        for spelling in (f"{name}'", f"next_{name}", f"next {name}", f"{name}_next"):
            if spelling.lower() in by_lowercase and name not in action:
                next_state[name] = by_lowercase[spelling.lower()]
    assigned = {*action, *next_state, *next_state.values()}
    others = [name for name in table if name not in assigned and name.lower() not in _EPISODE_MARKERS]
    state = list(next_state) or [name for name in others if name not in _OUTCOME_NAMES]
    if not state:
        raise InputError(f"None of these columns is a state: {', '.join(table)}.")
    return ColumnRoles(state, next_state, action, [name for name in others if name not in state])


def rows_with_successor(table: Table) -> np.ndarray:
    """Return the indices of the rows whose following row belongs to the same episode."""
    num_rows = len(next(iter(table.values())))
    continues = np.ones(max(num_rows - 1, 0), bool)
    for name, column in table.items():
        if name in ("terminated", "truncated") and column.dtype.kind == "f":
            continues &= column[:-1] == 0
        elif name == "episode":
            continues &= column[:-1] == column[1:]
        elif name.lower() == "step":
            continues &= column[:-1] < column[1:]
    return np.flatnonzero(continues)


def _canonical_name(name: str) -> str:
    parts = _NAME_PARTS.fullmatch(name)
    assert parts is not None
    prefix, stem, suffix = parts.groups("")
    return prefix + _CANONICAL_NAMES.get(stem.lower(), stem) + suffix
