"""A logged table as transitions: which of its columns are the state, the action and the outcomes."""

import re
from collections.abc import Sequence

import numpy as np

from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.variables import Variable
from whyrl.data.logs.tables import Table

_MOST_NUMBERED_CHOICES = 32
_USUAL_NAMES = {
    "observation": ("obs", "observations", "state", "states"),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminal", "terminals", "terminations", "done", "dones"),
    "truncated": ("truncations", "timeout", "timeouts"),
    "episode": ("episodes", "episode_id"),
}
_SPELLINGS = {other: usual for usual, others in _USUAL_NAMES.items() for other in (usual, *others)}
_OUTCOMES, _BOOKKEEPING = ("reward", "terminated"), ("truncated", "episode", "step")


def table_to_transitions(
    table: Table, *, actions: Sequence[str] = (), names: Sequence[str] = ()
) -> tuple[Schema, Transitions]:
    """A row holds the next state too, or else the row after it does. `names` rename the state."""
    columns = {_usual(name): column for name, column in table.items()}
    by_lowercase = {name.lower(): name for name in columns}
    if len(by_lowercase) < len(table):
        raise InputError(f"Two of these columns have the same meaning: {', '.join(table)}.")
    for name in actions:
        if _usual(name).lower() not in by_lowercase:
            raise InputError(f"There is no column {short_repr(name)}.{did_you_mean(name, columns)}")
    action = [by_lowercase[_usual(name).lower()] for name in actions] or [
        name for name in columns if re.match(r"action($|[\[_.\d])", name, re.IGNORECASE)
    ]
    after = {
        name: by_lowercase[spelt]
        for name in columns
        for spelt in (f"{name}'".lower(), f"next_{name}".lower(), f"{name}_next".lower())
        if spelt in by_lowercase and name not in action
    }
    others = [
        name
        for name in columns
        if name not in (*action, *after, *after.values()) and name.lower() not in _BOOKKEEPING
    ]
    state = list(after) or [name for name in others if name not in _OUTCOMES]
    outcomes = [name for name in others if name not in state]
    if not state:
        raise InputError(f"None of these columns is a state: {', '.join(table)}.")
    if names and len(names) != len(state):
        raise InputError(
            f"The state has {len(state)} entries ({', '.join(state)}), but {len(names)} are named."
        )

    count = len(columns[state[0]])
    rows = np.arange(count) if after else _continued_rows(columns, count)
    pairs = [
        _typed(label, columns[name][rows], columns[after[name]] if after else columns[name][rows + 1])
        for name, label in zip(state, names or state, strict=True)
    ]
    taken = [_typed(name, columns[name][rows], is_action=True) for name in action]
    produced = [_typed(name, columns[name][rows]) for name in outcomes]
    schema = Schema(*(tuple(variable for variable, _ in part) for part in (pairs, taken, produced)))
    inputs = np.column_stack([values[0] for _, values in (*pairs, *taken)])
    outputs = np.column_stack([values[-1] for _, values in (*pairs, *produced)])
    return schema, Transitions(inputs, outputs, block_indices(np.arange(len(rows)), num_envs=1))


def _usual(name: str) -> str:
    before, stem, after = re.fullmatch(
        r"(next_)?(.*?)((?:\[\d+\])?'?)", name, re.IGNORECASE | re.DOTALL
    ).groups("")  # type: ignore[union-attr]
    return before + _SPELLINGS.get(stem.lower(), stem) + after


def _continued_rows(columns: Table, count: int) -> np.ndarray:
    """Those whose next row is of the same episode."""
    goes_on = np.ones(max(count - 1, 0), bool)
    for name, column in columns.items():
        if name in ("terminated", "truncated") and column.dtype.kind == "f":
            goes_on &= column[:-1] == 0
        elif name == "episode":
            goes_on &= column[:-1] == column[1:]
        elif name.lower() == "step":
            goes_on &= column[:-1] < column[1:]
    return np.flatnonzero(goes_on)


def _typed(name: str, *columns: np.ndarray, is_action: bool = False) -> tuple[Variable, np.ndarray]:
    """The type that its values imply, and the columns as numbers."""
    if len({column.dtype.kind for column in columns}) > 1:
        raise InputError(f"{name} is text on one side of a step and a number on the other.")
    values = np.array(columns)
    distinct, index = np.unique(values, return_inverse=True)
    if values.dtype.kind == "U":
        return Variable(name, "categorical", tuple(distinct.tolist())), index.reshape(values.shape).astype(
            float
        )
    if not len(distinct) or (distinct % 1).any():
        return Variable(name), values
    if is_action and np.ptp(distinct) < _MOST_NUMBERED_CHOICES:
        numbers = range(int(distinct[0]), int(distinct[-1]) + 1)
        return Variable(name, "categorical", tuple(map(str, numbers)), numbers[0]), values
    return Variable(name, "boolean" if set(distinct) == {0, 1} else "integer"), values
