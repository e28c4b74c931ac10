"""The drawing of two predicted trajectories, with a small line chart for each quantity."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from whyrl.core.colours import BLUE, DARK_GREY, GREY, ORANGE
from whyrl.viz.scene import CHAR_WIDTH, Curve, Scene, Shape, Text, truncate

_PANEL_WIDTH, _AXIS_WIDTH, _GAP = 236, 50, 18
_TOP, _BOTTOM = 52, 168  # of each chart
_MAX_POINTS = 60
_COLOURS = (BLUE, ORANGE)


def trajectories_scene(
    panels: Mapping[str, Sequence[Sequence[float]]],
    names: Sequence[str],
    *,
    format_value: Callable[[float], str],
) -> Scene:
    """Return a row of line charts that compare two trajectories, which are called `names` in the legend.

    `panels` maps each chart's title to its two lines, with one value per step. A line that ends before the
    other is marked with a cross.
    """
    shapes: list[Shape] = []
    legend_x = 0.0
    for full_name, colour in zip(names, _COLOURS, strict=True):
        name = truncate(full_name, 60)
        shapes += [Curve([(legend_x, 10), (legend_x + 22, 10)], colour, 3), Text(legend_x + 28, 10, name, 13)]
        legend_x += 52 + 13 * CHAR_WIDTH * len(name)
    for index, (title, lines) in enumerate(panels.items()):
        shapes += _chart(_PANEL_WIDTH * index, title, lines, format_value)
    return Scene(max(legend_x, _PANEL_WIDTH * len(panels)), _BOTTOM + 24, shapes)


def _chart(
    x: float, title: str, lines: Sequence[Sequence[float]], format_value: Callable[[float], str]
) -> list[Shape]:
    """Return the shapes of the chart whose panel begins at `x`."""
    left, right = x + _AXIS_WIDTH, x + _PANEL_WIDTH - _GAP
    low, high = min(map(min, lines)), max(map(max, lines))
    last_step = max(1, max(map(len, lines)) - 1)
    shapes: list[Shape] = [
        Text(left, _TOP - 14, truncate(title, 22), 13),
        Curve([(left, _TOP), (left, _BOTTOM), (right, _BOTTOM)], GREY),
        Text(left - 5, _TOP + 4, format_value(high), 11, DARK_GREY, "right"),
        Text(left - 5, _BOTTOM - 4, format_value(low), 11, DARK_GREY, "right"),
        Text(left, _BOTTOM + 12, "now", 11, DARK_GREY),
        Text(right, _BOTTOM + 12, f"+{last_step} steps", 11, DARK_GREY, "right"),
    ]
    for line, colour in reversed(list(zip(lines, _COLOURS, strict=True))):  # The first is drawn on top.
        steps = np.unique(np.linspace(0, len(line) - 1, _MAX_POINTS).round().astype(int))
        heights = (np.array(line)[steps] - low) / (high - low) if high > low else np.full(len(steps), 0.5)
        xs = left + (right - left) * steps / last_step
        ys = _BOTTOM - 4 - (_BOTTOM - _TOP - 8) * heights
        points = list(zip(xs.tolist(), ys.tolist(), strict=True))
        shapes.append(Curve(points, colour, 2))
        if len(line) <= last_step:
            end_x, end_y = points[-1]
            shapes.append(Curve([(end_x - 4, end_y - 4), (end_x + 4, end_y + 4)], colour, 2))
            shapes.append(Curve([(end_x - 4, end_y + 4), (end_x + 4, end_y - 4)], colour, 2))
    return shapes
