"""Line charts as coordinates in percent, which a template draws at any width."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from whyrl.studio.summaries import is_number

_MAX_DOTS, _MAX_MARKS = 40, 30
format_steps = EngFormatter(sep="").format_eng


class Series(NamedTuple):
    """The values of one line."""

    label: str
    x: np.ndarray
    y: np.ndarray
    band: np.ndarray | None = None  # [2, points]: low and high


class Line(NamedTuple):
    """A series as SVG data, in a box of 100 by 100."""

    label: str
    last: float
    points: str
    dots: str  # path data
    band: str


class Chart(NamedTuple):
    """Lines on common axes. Ticks, marks and levels are each a position in percent, and a label."""

    title: str
    lines: list[Line]
    bounds: tuple[float, float, float, float]  # left, right, bottom and top
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[tuple[float, str]]
    levels: list[tuple[float, str]]


def series_by_metric(rows: Iterable[Mapping[str, Any]]) -> dict[str, Series]:
    """Return each numeric metric against the step."""
    points: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        if is_number(step := row.get("step")):
            for key, value in row.items():
                if key != "step" and is_number(value):
                    points.setdefault(key, []).append((step, value))
    return {key: Series(key, *np.array(each, float).T) for key, each in points.items()}


def make_chart(
    title: str,
    series: Sequence[Series],
    *,
    last_step: float = 0,
    marks: Sequence[tuple[float, str]] = (),
    levels: Sequence[tuple[float, str]] = (),
    num_ticks: int = 5,
) -> Chart:
    """Return a chart from step 0 to at least `last_step`, with `marks` at steps and `levels` at values."""
    values = np.concatenate([*(np.ravel(each.y if each.band is None else each.band) for each in series)])
    values = np.append(values, [value for value, _ in levels])
    marks = marks[-_MAX_MARKS:]
    right = max(1, last_step, *(each.x.max() for each in series), *(step for step, _ in marks))
    margin = 0 if np.ptp(values) > 1e-9 * np.abs(values).max() else 0.1 * np.abs(values).max() or 1
    locator = MaxNLocator(num_ticks, steps=[1, 2, 2.5, 5, 10])
    y_ticks = np.asarray(locator.tick_values(values.min() - margin, values.max() + margin))
    bottom, top = y_ticks[0], y_ticks[-1]

    def across(x: Any) -> Any:
        return np.round(100 * x / right, 3)

    def down(y: Any) -> Any:
        return np.round(100 * (top - y) / (top - bottom), 3)

    lines = []
    for label, x, y, band in series:
        outline = (
            ""
            if band is None
            else _points(across(np.append(x, x[::-1])), down(np.append(band[0], band[1, ::-1])))
        )
        points = _points(across(x), down(y))
        dots = "".join(f"M{point}h0" for point in points.split()) if len(x) <= _MAX_DOTS else ""
        lines.append(Line(label, float(y[-1]), points, dots, outline))
    is_large = max(-bottom, top) >= 10_000
    return Chart(
        title,
        lines,
        (0, float(right), float(bottom), float(top)),
        [(across(tick), format_steps(tick)) for tick in locator.tick_values(0, right) if 0 <= tick <= right],
        [
            (down(tick), format_steps(tick) if is_large else f"{round(tick, 14) + 0.0:.6g}")
            for tick in y_ticks
        ],
        [(across(step), label) for step, label in marks],
        [(down(value), label) for value, label in levels],
    )


def sparkline(series: Series) -> str:
    """Return the SVG points of a series, stretched to fill a box of 100 by 100."""
    x, y = (100 * (each - each.min()) / (np.ptp(each) or 1) for each in (series.x, series.y))
    return _points(x.round(1), (100 - y).round(1) if np.ptp(series.y) else y + 50)


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x.tolist(), y.tolist(), strict=True))
