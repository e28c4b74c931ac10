"""Settings that change over a run: a number, or points joined by straight lines.

A point's position is a step, or a share of the run written "25%". The end values hold beyond the ends.
"""

import math
from itertools import pairwise
from typing import NamedTuple

Schedule = float | tuple[tuple[int | str, float], ...]

_EXAMPLE = 'a number, or points such as [[0, 0.2], [5000, 0.1]] or [[0, 0.2], ["100%", 0.1]]'
_POSITIONS = 'should have whole steps as positions, or shares of the run written like "50%"'


class Progress(NamedTuple):
    step: int
    total_steps: int | None
    time_fraction: float = 0.0  # stands in for the steps when a run has only a time limit

    @property
    def fraction(self) -> float:
        return min(1.0, self.time_fraction if self.total_steps is None else self.step / self.total_steps)


def value_at(schedule: Schedule, progress: Progress) -> float:
    if not isinstance(schedule, tuple):
        return schedule
    now, total = progress.step, progress.total_steps
    if total is None:
        total = 10**9
        if is_relative(schedule):
            now = round(progress.fraction * total)
    points = [(_step_of(position, total), value) for position, value in schedule]
    if now < points[0][0]:
        return points[0][1]
    for (start, before), (end, after) in pairwise(points):
        if now < end:
            return before + (after - before) * (now - start) / (end - start)
    return points[-1][1]


def is_relative(schedule: Schedule) -> bool:
    return isinstance(schedule, tuple) and any(isinstance(position, str) for position, _ in schedule)


def to_absolute_steps(schedule: Schedule, total_steps: int) -> Schedule:
    """The same values, bit for bit, as in a run of `total_steps`, however long the run really is."""
    if not isinstance(schedule, tuple):
        return schedule
    return tuple((_step_of(position, total_steps), value) for position, value in schedule)


def parse_schedule(raw: object, *, low: float, high: float) -> Schedule:
    """Raises ValueError, for pydantic to attach the setting's name."""
    if not isinstance(raw, list | tuple):
        return _value(raw, low, high)
    if not raw or not all(isinstance(point, list | tuple) and len(point) == 2 for point in raw):
        raise ValueError(f"should be {_EXAMPLE}")
    points = tuple((_position(position), _value(value, low, high)) for position, value in raw)
    if points[-1][0] == 1:  # Whoever ends a schedule at 1 means the end of the run, not its first step.
        raise ValueError(_POSITIONS)
    if is_relative(points) and any(isinstance(at, int) and at > 0 for at, _ in points):
        raise ValueError("should give its positions all as steps or all as percentages")
    steps = [_step_of(position, 10**9) for position, _ in points]
    if steps != sorted(steps):
        raise ValueError("should have its points in rising order of position")
    return points


def _step_of(position: int | str, total_steps: int) -> int:
    return round(float(position[:-1]) * total_steps / 100) if isinstance(position, str) else position


def _position(raw: object) -> int | str:
    if isinstance(raw, str) and raw.endswith("%") and 0 <= _number(raw[:-1]) <= 100:
        return raw
    step = _number(raw)
    if not (step >= 0 and step.is_integer()):
        raise ValueError(_POSITIONS)
    return int(step)


def _value(raw: object, low: float, high: float) -> float:
    value = _number(raw)
    if math.isnan(value):
        raise ValueError(f"should be {_EXAMPLE}")
    if not low <= value <= high:
        raise ValueError(f"should be between {low:g} and {high:g}")
    return value


def _number(raw: object) -> float:
    try:
        return math.nan if isinstance(raw, bool) else float(raw)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
