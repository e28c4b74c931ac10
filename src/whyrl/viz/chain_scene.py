"""A causal chain, with a row for each variable and a column for each step."""

from collections.abc import Sequence
from typing import NamedTuple

from whyrl.core.colours import BLUE, DARK_GREY, GREEN, GREY, INK, ORANGE, PALE_BLUE, PALE_GREEN, PALE_GREY
from whyrl.viz.scene import CHAR_WIDTH, Box, Line, Scene, Text, truncate

_ROW, _COLUMN, _WIDTH, _HEIGHT, _TOP, _HEAD = 38, 142, 82, 24, 26, 7
_LONGEST_NAME, _LONGEST_LABEL = 24, 12


class ChainNode(NamedTuple):
    row: int
    step: int
    kind: str
    label: str
    tooltip: str


class ChainEdge(NamedTuple):
    parent: int
    child: int
    weight: float  # from -1 to 1
    tooltip: str


def chain_scene(
    names: Sequence[str], pills: Sequence[ChainNode], arrows: Sequence[ChainEdge], *, legend: str
) -> Scene:
    names = [truncate(name, _LONGEST_NAME) for name in names]
    left, steps = 24 + 13 * CHAR_WIDTH * max(map(len, names)), 1 + max(pill.step for pill in pills)
    right, bottom = left + _COLUMN * (steps - 1) + _WIDTH + 34, _TOP + _ROW * len(names)
    shapes: list[Box | Text | Line] = []
    for row, name in enumerate(names):
        shapes += [Box(0, _TOP + _ROW * row, right, _ROW, PALE_GREY)] * (row % 2 == 0)
        shapes.append(Text(10, _TOP + _ROW * (row + 0.5), name, 13))
    for step in range(steps):
        heading = f"+{step} step{'s' * (step > 1)}" if step else "now"
        shapes.append(Text(left + _COLUMN * step + _WIDTH / 2, 10, heading, 12, DARK_GREY, "middle"))
    places = [(left + _COLUMN * pill.step, _TOP + _ROW * (pill.row + 0.5)) for pill in pills]
    for arrow in sorted(arrows, key=lambda arrow: abs(arrow.weight)):
        (x, y), (to_x, to_y) = places[arrow.parent], places[arrow.child]
        x += _WIDTH
        if to_x < x:  # A reward hangs on a state of its own step.
            bulge = x + min(40, 24 + (to_y - y) / 12)
            points = [(x, y), (bulge, y), (bulge, to_y), (x + _HEAD, to_y)]
        else:
            points = [(x, y), ((x + to_x) / 2, y), ((x + to_x) / 2 - _HEAD, to_y), (to_x - _HEAD, to_y)]
        colour = GREY if not arrow.weight else BLUE if arrow.weight > 0 else ORANGE
        shapes.append(
            Line(points, colour, 1 + 1.6 * abs(arrow.weight), not arrow.weight, True, arrow.tooltip)
        )
    for pill, (x, y) in zip(pills, places, strict=True):
        if pill.kind in ("action", "move") and not pill.step:
            fill, edge, ink = INK, INK, "white"
        elif pill.kind in ("reward", "ending"):
            fill, edge, ink = PALE_GREEN, GREEN, INK
        else:
            fill, edge, ink = (PALE_BLUE, BLUE, INK) if pill.step else ("white", GREY, DARK_GREY)
        shapes.append(Box(x, y - _HEIGHT / 2, _WIDTH, _HEIGHT, fill, edge, pill.tooltip))
        shapes.append(Text(x + _WIDTH / 2, y, truncate(pill.label, _LONGEST_LABEL), 12, ink, "middle"))
    shapes.append(Text(0, bottom + 16, legend, 12, DARK_GREY))
    return Scene(max(right, 12 * CHAR_WIDTH * 0.9 * len(legend)), bottom + 28, shapes)
