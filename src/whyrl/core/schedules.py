"""Piecewise-linear schedules, for settings that change over a run.

A schedule is a constant, or points (position, value). A position is a step, or a percentage of the run such
as "25%". The value is constant before the first point and after the last.
"""

import math
from itertools import pairwise
from typing import NamedTuple

Schedule = float | tuple[tuple[int | str, float], ...]

_EXAMPLE = 'a number, or points such as [[0, 0.2], [5000, 0.1]] or [[0, 0.2], ["100%", 0.1]]'
_BAD_POSITION = 'should have whole steps as positions, or percentages of the run written like "50%"'
_NOMINAL_TOTAL_STEPS = 10**9  # for converting percentages where the length of the run is not known


class Progress(NamedTuple):
    """How far a run has got."""

    step: int
    total_steps: int | None  # None for a run that has only a time limit
    time_fraction: float = 0.0  # the fraction of that time limit that has passed

    @property
    def fraction(self) -> float:
        """The fraction of the run that is done, from 0 to 1."""
        return min(1.0, self.time_fraction if self.total_steps is None else self.step / self.total_steps)


def value_at(schedule: Schedule, progress: Progress) -> float:
    """Return the value of `schedule` at the point `progress` of a run, by linear interpolation."""
    if not isinstance(schedule, tuple):
        return schedule
    step, total_steps = progress.step, progress.total_steps
    if total_steps is None:
        total_steps = _NOMINAL_TOTAL_STEPS
        if is_relative(schedule):
            step = round(progress.fraction * total_steps)
    points = [(_to_step(position, total_steps), value) for position, value in schedule]
    if step < points[0][0]:
        return points[0][1]
    for (start, start_value), (end, end_value) in pairwise(points):
        if step < end:
            return start_value + (end_value - start_value) * (step - start) / (end - start)
    return points[-1][1]


def is_relative(schedule: Schedule) -> bool:
    """Return whether the schedule's positions are percentages, so that it stretches with the run."""
    return isinstance(schedule, tuple) and any(isinstance(position, str) for position, _ in schedule)


def to_absolute_steps(schedule: Schedule, total_steps: int) -> Schedule:
    """Return the schedule with its percentages converted to steps of a run of `total_steps`.

    Its values are the same as in that run, bit for bit, however long the run really is.
    """
    if not isinstance(schedule, tuple):
        return schedule
    return tuple((_to_step(position, total_steps), value) for position, value in schedule)


def parse_schedule(raw: object, *, low: float, high: float) -> Schedule:
    """Return a validated schedule, or raise a ValueError to which pydantic adds the setting's name."""
    if not isinstance(raw, list | tuple):
        return _parse_value(raw, low, high)
    if not raw or not all(isinstance(point, list | tuple) and len(point) == 2 for point in raw):
        raise ValueError(f"should be {_EXAMPLE}")
    points = tuple((_parse_position(position), _parse_value(value, low, high)) for position, value in raw)
    if points[-1][0] == 1:  # Whoever ends a schedule at 1 means the end of the run, not its first step.
        raise ValueError(_BAD_POSITION)
    if is_relative(points) and any(isinstance(position, int) and position > 0 for position, _ in points):
        raise ValueError("should give its positions all as steps or all as percentages")
    steps = [_to_step(position, _NOMINAL_TOTAL_STEPS) for position, _ in points]
    if steps != sorted(steps):
        raise ValueError("should have its points in rising order of position")
    return points


def _to_step(position: int | str, total_steps: int) -> int:
    return round(float(position[:-1]) * total_steps / 100) if isinstance(position, str) else position


def _parse_position(raw: object) -> int | str:
    if isinstance(raw, str) and raw.endswith("%") and 0 <= _float_or_nan(raw[:-1]) <= 100:
        return raw
    step = _float_or_nan(raw)
    if not (step >= 0 and step.is_integer()):
        raise ValueError(_BAD_POSITION)
    return int(step)


def _parse_value(raw: object, low: float, high: float) -> float:
    value = _float_or_nan(raw)
    if math.isnan(value):
        raise ValueError(f"should be {_EXAMPLE}")
    if not low <= value <= high:
        raise ValueError(f"should be between {low:g} and {high:g}")
    return value


def _float_or_nan(raw: object) -> float:
    try:
        return math.nan if isinstance(raw, bool) else float(raw)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
