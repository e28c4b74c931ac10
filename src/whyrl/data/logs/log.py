"""The one reader of logs: it gives each column a role, and joins the rows into segments of unbroken time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from whyrl.config.log_settings import LogSettings
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.data.logs import columns
from whyrl.data.logs.clock import Clock, clock_candidates, make_clock, order_rows
from whyrl.data.logs.columns import ColumnRoles, Table, is_missing
from whyrl.data.logs.tables import Cells, read_cells

_MAX_MISSING, _MAX_LABELS = 0.5, 100


class Log(NamedTuple):
    """A log with its rows in the order of time. A row may have missing values."""

    source: str
    table: Table
    roles: ColumnRoles
    continues: np.ndarray  # [rows] bool: whether the next row is the next step of the same episode
    begins: np.ndarray  # [rows] bool: whether it is known to be the first row of an episode
    saved_rows: np.ndarray  # [rows]: the place of each among the rows of data, as they were saved
    clock: str | None  # such as "timestamp, every 1 min"
    left_out: dict[str, str]  # the reason for each column
    notes: list[str]

    def is_complete(self, names: list[str]) -> np.ndarray:
        """Return [rows] bool: where all of these columns have a value."""
        is_complete = np.ones(len(self.continues), bool)
        for name in names:
            is_complete &= ~is_missing(self.table[name])
        return is_complete

    def describe(self) -> list[str]:
        """Return lines that say how the log was understood, apart from the roles."""
        segments = int(np.count_nonzero(~self.continues))
        noun = "segment" if segments == 1 else "segments"
        lines = [f"rows: {len(self.continues):,}, in {segments:,} {noun}"]
        lines.append(f"time: {self.clock or 'no column, so the rows are taken in their order'}")
        for reason in dict.fromkeys(self.left_out.values()):
            names = (name for name, its_reason in self.left_out.items() if its_reason == reason)
            lines.append(f"left out: {join_truncated(names)} ({reason})")
        return [*lines, *self.notes]


def read_log(
    data: object,
    settings: LogSettings,
    *,
    known_variables: tuple[str, ...] = (),
    known_actions: tuple[str, ...] = (),
    may_lack_ignored: bool = False,
) -> Log:
    """Read a file, a folder or a DataFrame, or raise InputError.

    The known names are those of an environment. A column with such a name has that role. With
    `may_lack_ignored`, the columns to ignore were named for another log.
    """
    ignored = {columns.key(name) for name in settings.ignore}
    cells = read_cells(data, lambda name: columns.key(name) not in ignored)
    table = columns.with_canonical_names(cells.columns)
    cells.columns.clear()  # so that each column is freed when its sorted copy is made
    present = [name for name in table if columns.key(name) in ignored]
    left_out = dict.fromkeys(present if may_lack_ignored else columns.find(table, settings.ignore), "ignored")
    table = {name: column for name, column in table.items() if name not in left_out}
    columns.assign_reward(table, settings)
    actions = columns.find(table, settings.actions) or columns.action_names(table, known_actions)
    chosen, time = columns.find(table, settings.columns), columns.find(table, filter(None, [settings.time]))
    pairs = columns.next_state_columns(table, actions)
    protected = {*actions, *chosen, *pairs, *pairs.values(), *columns.SPECIAL_NAMES}
    protected |= {name for name in table if columns.key(name) in map(columns.key, known_variables)}

    is_time = {name: column.dtype.kind in "Mm" for name, column in table.items()}
    candidates = clock_candidates(table, [name for name in table if is_time[name] or name not in protected])
    clock = make_clock(table, [*time, *candidates]) if time or candidates else None
    for name in {*time, *candidates}:
        del table[name]
    left_out |= {name: "a time or a counter" for name in candidates if clock and name not in clock.names}
    for name, column in list(table.items()):
        if reason := _why_unusable(name, column, is_required=name in protected):
            left_out[name] = reason
            del table[name]
    roles = columns.assign_roles(table, [name for name in actions if name in table], chosen)
    unused = [name for name in table if name not in (*roles.all, *columns.SPECIAL_NAMES)]
    left_out |= dict.fromkeys(unused, "not among --columns")

    order, description, notes = _put_in_order(table, roles, clock, cells.file_index)
    table = {name: table[name] for name in roles.all}
    return Log(cells.source, table, roles, *order, description, left_out, notes + _gaps(table, cells))


def _why_unusable(name: str, column: np.ndarray, *, is_required: bool) -> str | None:
    """Return why a column cannot be a variable. One that `is_required` is kept if it has any value."""
    missing = is_missing(column)
    if missing.all() and is_required and name not in columns.FLAGS:
        raise InputError(f"The column {name} holds no values.")
    if is_required:
        return None
    if missing.mean() > _MAX_MISSING:
        return "mostly empty"
    if column.dtype.kind == "O" and len(pd.unique(column)) > _MAX_LABELS:
        return f"text with more than {_MAX_LABELS} different values"
    return None


def _put_in_order(
    table: Table, roles: ColumnRoles, clock: Clock | None, file_index: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], str | None, list[str]]:
    """Sort the table in place, and return the log's three arrays, its clock, and notes."""
    is_empty = np.ones(len(file_index), bool) if clock is None else np.isnan(clock.times)
    for name in roles.all:
        is_empty &= is_missing(table[name])
    rows, description, notes = np.flatnonzero(~is_empty), None, list[str]()
    episode = _episode_index(table, rows, len(file_index))
    follows = np.diff(file_index[rows]) == 0
    if clock:
        try:
            rows, follows, interval, notes = order_rows(clock, table, episode, rows)
            description = f"{' and '.join(clock.names)}, every {clock.format_interval(interval)}"
        except InputError:
            if not roles.next_state:  # Otherwise each row is a whole step, and needs no order.
                raise
    elif "episode" in table:  # Several episodes may have been logged side by side.
        rows = rows[np.argsort(episode[rows], kind="stable")]
        follows = np.diff(file_index[rows]) == 0
    for name, column in table.items():
        table[name] = columns.as_flag(name, column[rows]) if name in columns.FLAGS else column[rows]
    ends = np.append((np.diff(episode[rows]) != 0) | (~follows & (description is None)), False)[: len(rows)]
    for name in table.keys() & columns.FLAGS:
        ends |= table[name] == 1
    continues = np.append(follows, False)[: len(rows)] & ~ends
    for name, next_name in roles.next_state.items():
        continues[:-1] &= table[next_name][:-1] == table[name][1:]
    return (continues, np.append(ends.any(), ends[:-1])[: len(rows)], rows), description, notes


def _episode_index(table: Table, rows: np.ndarray, num_rows: int) -> np.ndarray:
    """Return [all rows]: a number for each episode, in the order in which they first appear."""
    episode = np.zeros(num_rows, np.int64)
    if "episode" in table:
        # A spreadsheet may give the episode only in its first row.
        episode[rows] = pd.factorize(pd.Series(table["episode"][rows]).replace("", None).ffill())[0]
    return episode


def _gaps(table: Table, cells: Cells) -> list[str]:
    """Return a sentence on the missing values, if there are any."""
    entries = []
    for name, column in table.items():
        if count := np.count_nonzero(is_missing(column)):
            text = cells.unread.get(name)
            entries.append(f"{count:,} in {name}" + (f" (such as {short_repr(text)})" if text else ""))
    return [f"Steps with a missing value are left out: {join_truncated(entries)}."] if entries else []
