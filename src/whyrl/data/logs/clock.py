"""Finds the column that holds the time, puts the rows in its order, and finds the gaps between them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.errors import InputError
from whyrl.data.logs.columns import Table

_CLOCK_NAME = re.compile(r"(time[ _]?(stamp|step)?|date[ _]?(time)?|step)\s*([(\[].*)?", re.IGNORECASE)
_COUNTER_NAME = re.compile(
    r"t|ts|.*(time|stamp|epoch|step|tick|sample|index|row|second|minute|hour|day).*|id|no\.?|#", re.IGNORECASE
)
_TOLERANCE = 0.5  # A step that differs from the sampling interval by this fraction is a gap.
_MAX_SHARED_TIMES = 0.2
_MIN_COUNTER_ROWS = 20
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 0.001))


class Clock(NamedTuple):
    """The time of each row."""

    names: list[str]  # one column, or a date and a time of day
    times: np.ndarray  # [rows] float64, NaN where missing
    is_in_seconds: bool

    def format_interval(self, interval: float) -> str:
        """Return a length of time, in a suitable unit if the clock's is known."""
        if not self.is_in_seconds:
            return f"{interval:.4g}"
        unit, size = next((entry for entry in _UNITS if interval >= entry[1]), _UNITS[-1])
        return f"{interval / size:.4g} {unit}"


class Timeline(NamedTuple):
    """The rows in the order of time."""

    rows: np.ndarray  # their indices in the table
    is_on_time: np.ndarray  # [rows - 1] bool: whether the next row comes one interval later
    interval: float
    notes: list[str]


def clock_candidates(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of `names` that tell the time or count the rows, with the likeliest clock first."""

    def rank(name: str) -> int | None:
        column = table[name]
        if column.dtype.kind in "Mm":
            return "Mm".index(column.dtype.kind)
        if column.dtype.kind != "f":
            return None
        if _CLOCK_NAME.fullmatch(name):
            return 2
        return 3 if _counts_rows(column, is_named_so=bool(_COUNTER_NAME.fullmatch(name))) else None

    ranks = {name: each for name in names if (each := rank(name)) is not None}
    ordered = sorted(ranks, key=ranks.__getitem__)
    # Beside a clock, a counter that cycles, such as the hour of the day, may well be a cause.
    return ordered[:1] + [name for name in ordered[1:] if ranks[name] < 3 or _is_monotonic(table[name])]


def make_clock(table: Table, candidates: Sequence[str]) -> Clock:
    """Return the clock of the first candidate. A date is joined with a time of day, if there is one."""
    names, column = [candidates[0]], table[candidates[0]]
    if column.dtype.kind == "O":
        raise InputError(f"{names[0]} cannot be the time, since it holds neither numbers nor dates.")
    for date, time_of_day in ((a, b) for a in candidates for b in candidates if names[0] in (a, b)):
        dates = table[date]
        if (dates.dtype.kind, table[time_of_day].dtype.kind) == ("M", "m") and not (
            dates > dates.astype("M8[D]")
        ).any():
            names, column = [date, time_of_day], dates + table[time_of_day]
            break
    if column.dtype.kind == "f":
        return Clock(names, column, is_in_seconds=False)
    origin = column[np.argmax(~np.isnat(column))]
    return Clock(names, (column - origin) / np.timedelta64(1, "s"), is_in_seconds=True)


def order_rows(clock: Clock, table: Table, episode: np.ndarray, rows: np.ndarray) -> Timeline:
    """Return the `rows` by `episode` and time, or raise InputError if the clock cannot order them."""
    name, times, notes = " and ".join(clock.names), clock.times, []
    if num_untimed := np.count_nonzero(np.isnan(times[rows])):
        rows = rows[~np.isnan(times[rows])]
        notes.append(f"{num_untimed:,} rows have no {name}, and are left out.")
    if len(rows) < 2:
        return Timeline(rows, np.zeros(0, bool), 0.0, notes)
    ordered = rows[np.lexsort((times[rows], episode[rows]))]
    is_shared = (np.diff(times[ordered]) == 0) & (np.diff(episode[ordered]) == 0)
    shared = np.flatnonzero(is_shared)
    is_copy = np.ones(len(shared), bool)
    for column in table.values():
        first, second = column[ordered[shared]], column[ordered[shared + 1]]
        is_copy &= (first == second) | ((first != first) & (second != second))
    directions = np.sign(np.diff(times[rows]))
    is_in_order = (directions == 0).mean() < _MAX_SHARED_TIMES and abs(directions.mean()) > 1 / 3
    if not is_copy.all() and is_in_order:
        # The clock restarts with each episode, or goes back an hour in autumn.
        rows = rows if directions.mean() > 0 else rows[::-1]
    elif np.count_nonzero(~is_copy) <= _MAX_SHARED_TIMES * len(rows):
        moment = np.cumsum(np.append(True, ~is_shared))  # Another episode at the same time is not affected.
        is_dropped = np.isin(moment, moment[shared[~is_copy]])
        if is_dropped.any():
            notes.append(f"{is_dropped.sum():,} rows share their {name} with another, and are left out.")
        if is_copy.any():
            notes.append(f"{is_copy.sum():,} rows repeat another exactly, and are left out.")
        is_dropped[shared + 1] = True
        if (directions < 0).any() and not np.array_equal(ordered, rows):
            notes.append(f"The rows were not in the order of {name}, and have been sorted.")
        rows = ordered[~is_dropped]
    else:
        raise InputError(
            f"Many rows have the same {name}. If they are of different machines, call the column that names "
            f"the machine episode. If the rows are in order as they stand, give --ignore {clock.names[0]}."
        )
    steps = np.diff(times[rows])
    if not (steps > 0).any():
        return Timeline(rows, np.zeros(len(steps), bool), 0.0, notes)
    lower_quartile = np.quantile(steps[steps > 0], 0.25, method="lower")
    interval = float(np.median(steps[(steps > 0) & (steps < 1.9 * lower_quartile)]))
    is_on_time = np.abs(steps - interval) < _TOLERANCE * interval
    multiples = steps[steps > 0] / interval
    if (np.abs(multiples - multiples.round()) > _TOLERANCE / 2).mean() > 1 / 3:
        raise InputError(
            f"The rows are not evenly spaced in {name}, so a step has no one length. Resample the log at a "
            f"fixed interval, or give --ignore {clock.names[0]} to count each row as one step."
        )
    return Timeline(rows, is_on_time, interval, notes)


def _is_monotonic(column: np.ndarray) -> bool:
    steps = np.diff(column)
    return not ((steps > 0).any() and (steps < 0).any())


def _counts_rows(column: np.ndarray, *, is_named_so: bool) -> bool:
    """Return whether a column nearly always moves by one amount. Unless named so, it must never turn back."""
    head = column[:10_000]
    steps = np.diff(head[~np.isnan(head)])
    if len(steps) < _MIN_COUNTER_ROWS or not (usual := np.median(steps)):
        return False
    share = (np.abs(steps / usual - 1) < (0.1 if is_named_so else 1e-6)).mean()
    return bool(share > 0.5 if is_named_so else share > 0.9 and (steps / usual > 0).all())
