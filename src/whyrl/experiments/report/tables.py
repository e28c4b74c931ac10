"""Formats a report's numbers and tables as text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from whyrl.experiments.report.statistics import Estimate
from whyrl.viz.progress import format_return

Table = list[tuple[str, ...]]
"""Rows of text, of which the first holds the column headings."""


class TerminalTable(NamedTuple):
    """A table that is also printed in the terminal, with the notes that go below it."""

    rows: Table
    notes: Sequence[str] = ()


def estimate_in(row: Mapping[str, Any], key: str) -> Estimate:
    """Return the value under `key` in a row, with the row's interval."""
    return Estimate(row[key], row["low"], row["high"])


def format_estimate(estimate: Estimate, format_number: Callable[[float], str] = format_return) -> str:
    """Return an estimate as `value (low to high)`, or only its value if it has no interval."""
    value, low, high = estimate
    if low is None or high is None:
        return format_number(value)
    return f"{format_number(value)} ({format_number(low)} to {format_number(high)})"


def estimate_heading(name: str, estimates: Iterable[Estimate]) -> str:
    """Return the heading of a column of estimates, which mentions intervals if any has one."""
    return f"{name} (95% interval)" if any(estimate.low is not None for estimate in estimates) else name


def cross_table(names: Sequence[str], cells: Mapping[tuple[str, str], str]) -> Table:
    """Return a table of each name against each other. Its columns are numbered, since names are long."""
    rows: Table = [("", *(str(number) for number in range(1, len(names) + 1)))]
    for number, name in enumerate(names, 1):
        rows.append((f"{number}. {name}", *(cells.get((name, other), "") for other in names)))
    return rows
