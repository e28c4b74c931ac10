"""Named values as bars, in a drawing and in a terminal."""

from collections.abc import Callable, Mapping, Sequence

from whyrl.core.colours import GREY, INK, SERIES
from whyrl.viz.scene import CHAR_WIDTH, Box, Line, Scene, Text

_ROW, _WIDTH, _TYPE, _FOR_VALUES = 18, 760, 12, 50
_EIGHTHS = " ▏▎▍▌▋▊▉"


def bars_scene(
    values: Mapping[str, float],
    *,
    format_value: Callable[[float], str],
    intervals: Mapping[str, Sequence[float] | None] | None = None,
) -> Scene:
    """Values below zero have a colour of their own."""
    spans = {name: (intervals or {}).get(name) or (value, value) for name, value in values.items()}
    low, high = min(0, *(span[0] for span in spans.values())), max(0, *(span[1] for span in spans.values()))
    left = 0.9 * CHAR_WIDTH * _TYPE * max(map(len, values)) + 16

    def place(value: float) -> float:
        return left + (_WIDTH - _FOR_VALUES - left) * (value - low) / (high - low or 1)

    shapes: list[Box | Text | Line] = [Line([(place(0), 0), (place(0), _ROW * len(values))], GREY)]
    for row, (name, value) in enumerate(values.items()):
        middle, (start, end) = _ROW * (row + 0.5), spans[name]
        shapes.append(Text(left - 8, middle, name, _TYPE, anchor="end"))
        shapes.append(Line([(place(0), middle), (place(value), middle)], SERIES[value < 0], 0.65 * _ROW))
        shapes += [Line([(place(start), middle), (place(end), middle)], INK)] * (start < end)
        shapes.append(Text(place(max(end, value, 0)) + 6, middle, format_value(value), _TYPE - 1))
    return Scene(_WIDTH, _ROW * len(values), shapes)


def text_bar(share: float, width: int) -> str:
    whole, part = divmod(round(8 * width * min(max(share, 0), 1)), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()
