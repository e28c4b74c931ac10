"""Which columns of a log are the state, the action and the outcomes, by the user's word or their names."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from whyrl.config.log_settings import LogSettings
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr

Table = dict[str, np.ndarray]
"""Column name -> [rows], as in `Cells.columns`."""

FLAGS = ("terminated", "truncated")
SPECIAL_NAMES = ("reward", *FLAGS, "episode")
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
_ACTION_NAME = re.compile(r"action($|[\[_.\d ])", re.IGNORECASE)
_FLAG_WORDS = dict.fromkeys(("yes", "y", "x", "t", "1"), 1.0) | dict.fromkeys(("no", "n", "f", "0", ""), 0.0)


class ColumnRoles(NamedTuple):
    """The names of a log's columns, by role."""

    state: list[str]
    next_state: dict[str, str]  # state column -> its next value; empty if the following row holds that
    action: list[str]
    outcomes: list[str]

    @property
    def all(self) -> list[str]:
        """Every column that has a role."""
        return [*self.state, *self.next_state.values(), *self.action, *self.outcomes]


def is_missing(column: np.ndarray) -> np.ndarray:
    """Return [rows] bool: where a column has no value."""
    return column == "" if column.dtype.kind == "O" else np.isnan(column)


def key(name: str) -> str:
    """Return the form in which two spellings of a column's name are equal."""
    return _canonical_name(name.strip()).lower()


def with_canonical_names(table: Table) -> Table:
    """Return the table with common aliases replaced, such as `dones` by `terminated`."""
    renamed = {_canonical_name(name): column for name, column in table.items()}
    if len({name.lower() for name in renamed}) < len(table):
        raise InputError(f"Two of these columns have the same meaning: {join_truncated(table)}.")
    return renamed


def find(table: Table, names: Iterable[str]) -> list[str]:
    """Return the table's spelling of each name, or raise InputError for one that it lacks."""
    by_key, found = {key(name): name for name in table}, []
    for name in names:
        if key(name) not in by_key:
            raise InputError(
                f"There is no column {short_repr(name)}.{did_you_mean(name, table)} "
                f"The columns are {join_truncated(table)}."
            )
        found.append(by_key[key(name)])
    return list(dict.fromkeys(found))


def assign_reward(table: Table, settings: LogSettings) -> None:
    """Replace the column that the settings name as the reward or the cost by one called `reward`."""
    if settings.reward and settings.cost:
        raise InputError("Give --reward or --cost, not both.")
    for name in find(table, filter(None, (settings.reward, settings.cost))):
        if name != "reward" and "reward" in table:
            raise InputError(f"The log also has a column called reward. To use {name}, give --ignore reward.")
        if table[name].dtype.kind != "f":
            raise InputError(f"{name} cannot be the reward, since it does not hold numbers.")
        table["reward"] = table.pop(name) * (-1 if settings.cost else 1)


def action_names(table: Table, known: Sequence[str]) -> list[str]:
    """Return the columns with the `known` names of an action, or else those that are called action."""
    return [name for name in table if key(name) in map(key, known)] or [
        name for name in table if _ACTION_NAME.match(name)
    ]


def next_state_columns(table: Table, actions: Sequence[str]) -> dict[str, str]:
    """Return the column that holds the next value of each one, where there is such a column."""
    by_lowercase, pairs = {name.lower(): name for name in table}, {}
    for name in table:
        for spelling in (f"{name}'", f"next_{name}", f"next {name}", f"next{name}", f"{name}_next"):
            if spelling.lower() in by_lowercase and name not in actions:
                pairs[name] = by_lowercase[spelling.lower()]
    return pairs


def assign_roles(table: Table, actions: list[str], chosen: list[str]) -> ColumnRoles:
    """Return the role of each column. If any are `chosen`, only those are the state."""
    pairs = next_state_columns(table, actions)
    assigned = {*actions, *pairs, *pairs.values(), "truncated", "episode"}
    others = [name for name in table if name not in assigned]
    state = list(pairs) or [name for name in others if name not in SPECIAL_NAMES]
    outcomes = [name for name in others if name not in state]
    if chosen:
        state = [name for name in state if name in chosen]
        outcomes = [name for name in outcomes if name in (*chosen, *SPECIAL_NAMES)]
    if not state:
        raise InputError(f"None of these columns is a state: {join_truncated(table)}.")
    return ColumnRoles(state, {name: pairs[name] for name in state if name in pairs}, actions, outcomes)


def as_flag(name: str, column: np.ndarray) -> np.ndarray:
    """Return a column that marks the ends of episodes as 0 and 1. An empty cell is 0."""
    if column.dtype.kind == "f":
        return (np.nan_to_num(column) != 0).astype(float)
    if unknown := {label for label in set(column) if label.lower() not in _FLAG_WORDS}:
        raise InputError(f"{name} should be 0 or 1, or yes or no, and not {short_repr(min(unknown))}.")
    return np.array([_FLAG_WORDS[label.lower()] for label in column])


def _canonical_name(name: str) -> str:
    parts = _NAME_PARTS.fullmatch(name)
    assert parts is not None
    prefix, stem, suffix = parts.groups("")
    return prefix + _CANONICAL_NAMES.get(stem.lower(), stem) + suffix
