"""Horizontal bar charts, as a drawing and as text for a terminal."""

from collections.abc import Callable, Mapping, Sequence

from whyrl.core.colours import BLUE, GREY, INK, ORANGE
from whyrl.viz.scene import CHAR_WIDTH, Curve, Scene, Shape, Text

_WIDTH, _ROW_HEIGHT, _FONT_SIZE = 760, 18, 12
_VALUE_LABEL_WIDTH = 50
_EIGHTH_BLOCKS = " ▏▎▍▌▋▊▉"


def bars_scene(
    values: Mapping[str, float],
    *,
    format_value: Callable[[float], str],
    intervals: Mapping[str, Sequence[float] | None] | None = None,
) -> Scene:
    """Return a chart with a bar for each named value, orange if negative, and a line for its interval."""
    intervals = intervals or {}
    spans = {name: intervals.get(name) or (value, value) for name, value in values.items()}
    low = min(0, *(start for start, _ in spans.values()))
    high = max(0, *(end for _, end in spans.values()))
    left = 0.9 * CHAR_WIDTH * _FONT_SIZE * max(map(len, values)) + 16
    height = _ROW_HEIGHT * len(values)

    def to_x(value: float) -> float:
        return left + (_WIDTH - _VALUE_LABEL_WIDTH - left) * (value - low) / (high - low or 1)

    shapes: list[Shape] = [Curve([(to_x(0), 0), (to_x(0), height)], GREY)]
    for row, (name, value) in enumerate(values.items()):
        y = _ROW_HEIGHT * (row + 0.5)
        start, end = spans[name]
        shapes.append(Text(left - 8, y, name, _FONT_SIZE, align="right"))
        shapes.append(
            Curve([(to_x(0), y), (to_x(value), y)], ORANGE if value < 0 else BLUE, 0.65 * _ROW_HEIGHT)
        )
        if start < end:
            shapes.append(Curve([(to_x(start), y), (to_x(end), y)], INK))
        shapes.append(Text(to_x(max(end, value, 0)) + 6, y, format_value(value), _FONT_SIZE - 1))
    return Scene(_WIDTH, height, shapes)


def text_bar(fraction: float, width: int) -> str:
    """Return a bar of block characters that fills `fraction` of `width` columns."""
    full_blocks, eighths = divmod(round(8 * width * min(max(fraction, 0), 1)), 8)
    return ("█" * full_blocks + _EIGHTH_BLOCKS[eighths]).rstrip()
