"""Two futures, in a small chart for each quantity."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from whyrl.core.colours import BLUE, DARK_GREY, GREY, ORANGE
from whyrl.viz.scene import CHAR_WIDTH, Box, Line, Scene, Text, truncate

_PANEL, _AXIS, _GAP, _TOP, _HEIGHT, _MOST_POINTS = 236, 50, 18, 52, 116, 60
_COLOURS = (BLUE, ORANGE)


def futures_scene(
    panels: Mapping[str, Sequence[Sequence[float]]],
    names: Sequence[str],
    *,
    format_value: Callable[[float], str],
) -> Scene:
    """Each panel has a line for each of the two `names`, a value a step. One that ends sooner has a cross."""
    shapes: list[Box | Text | Line] = []
    x = 0.0
    for name, colour in zip((truncate(name, 60) for name in names), _COLOURS, strict=True):
        shapes += [Line([(x, 10), (x + 22, 10)], colour, 3), Text(x + 28, 10, name, 13)]
        x += 52 + 13 * CHAR_WIDTH * len(name)
    bottom = _TOP + _HEIGHT
    for place, (title, lines) in enumerate(panels.items()):
        left, right = _PANEL * place + _AXIS, _PANEL * (place + 1) - _GAP
        low, high, last = min(map(min, lines)), max(map(max, lines)), max(1, max(map(len, lines)) - 1)
        shapes += [
            Text(left, _TOP - 14, truncate(title, 22), 13),
            Line([(left, _TOP), (left, bottom), (right, bottom)], GREY),
            Text(left - 5, _TOP + 4, format_value(high), 11, DARK_GREY, "end"),
            Text(left - 5, bottom - 4, format_value(low), 11, DARK_GREY, "end"),
            Text(left, bottom + 12, "now", 11, DARK_GREY),
            Text(right, bottom + 12, f"+{last} steps", 11, DARK_GREY, "end"),
        ]
        for line, colour in reversed(list(zip(lines, _COLOURS, strict=True))):
            steps = np.unique(np.linspace(0, len(line) - 1, _MOST_POINTS).round().astype(int))
            heights = (np.array(line)[steps] - low) / (high - low) if high > low else np.full(len(steps), 0.5)
            across, down = left + (right - left) * steps / last, bottom - 4 - (_HEIGHT - 8) * heights
            points = list(zip(across.tolist(), down.tolist(), strict=True))
            shapes.append(Line(points, colour, 2))
            if len(line) <= last:
                x_end, y_end = points[-1]
                shapes += [
                    Line([(x_end - 4, y_end - dy), (x_end + 4, y_end + dy)], colour, 2) for dy in (4, -4)
                ]
    return Scene(max(x, _PANEL * len(panels)), bottom + 24, shapes)
