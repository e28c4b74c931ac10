"""A drawing as a list of curves and texts, for a page or a picture file. y runs downward.

Boxes and arrows are built from curves here, so that they look the same in every format.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.colours import INK

PICTURE_FORMATS = (".png", ".svg", ".pdf")
CHAR_WIDTH = 0.6  # the rough width of a character, as a fraction of the font size

_MARGIN, _MIN_WIDTH = 16, 700
_CAPTION_SIZE, _CAPTION_LINE_HEIGHT = 14, 21
_CORNER_RADIUS = 7

Point = tuple[float, float]


class Text(NamedTuple):
    """One line of text, centred vertically on y."""

    x: float
    y: float
    text: str
    size: float = 12
    colour: str = INK
    align: str = "left"  # which part of it is at x: left, center or right


class Curve(NamedTuple):
    """A line through points, or a series of Bézier curves with those control points."""

    points: Sequence[Point]
    colour: str
    width: float = 1
    fill: str = "none"
    degree: int = 1  # 1 for straight segments, 2 for quadratic curves, 3 for cubic ones
    is_dashed: bool = False
    tooltip: str = ""


class Picture(NamedTuple):
    """An image whose top left corner is at (x, y). Only for a picture file: a page shows frames by itself."""

    x: float
    y: float
    pixels: np.ndarray  # [height, width, 3]


Shape = Text | Curve | Picture


class Scene(NamedTuple):
    """A drawing. Later shapes cover earlier ones."""

    width: float
    height: float
    shapes: Sequence[Shape]


def box(
    left: float, top: float, width: float, height: float, fill: str, outline: str = "none", tooltip: str = ""
) -> Curve:
    """Return a rectangle with rounded corners."""
    right, bottom, radius = left + width, top + height, _CORNER_RADIUS
    # Clockwise. Each row is a side, which is straight since its control point is in line, and then a corner.
    points = [
        (left + radius, top),
        *((left + radius, top), (right - radius, top), (right, top), (right, top + radius)),
        *((right, top + radius), (right, bottom - radius), (right, bottom), (right - radius, bottom)),
        *((right - radius, bottom), (left + radius, bottom), (left, bottom), (left, bottom - radius)),
        *((left, bottom - radius), (left, top + radius), (left, top), (left + radius, top)),
    ]
    return Curve(points, outline, fill=fill, degree=2, tooltip=tooltip)


def arrow_head(curve: Curve) -> Curve:
    """Return the triangle that makes an arrow of a curve."""
    (previous_x, previous_y), (x, y) = curve.points[-2:]
    size, angle = 3 + 0.6 * curve.width, math.atan2(y - previous_y, x - previous_x)
    dx, dy = size * math.cos(angle), size * math.sin(angle)
    corners = [(x + 1.5 * dx, y + 1.5 * dy), (x - dy, y + dx), (x + dy, y - dx)]
    return Curve(corners, "none", fill=curve.colour)


def truncate(text: str, max_length: int) -> str:
    """Return `text`, cut to `max_length` characters with an ellipsis if it is longer."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def stack_scenes(captions: Sequence[str], scenes: Sequence[Scene]) -> Scene:
    """Return one scene with the captions at the top and the scenes below them."""
    width = max([_MIN_WIDTH, *(scene.width for scene in scenes)])
    line_length = int(width / _CAPTION_SIZE / CHAR_WIDTH)
    shapes: list[Shape] = []
    top: float = _MARGIN
    for caption in captions:
        for line in textwrap.wrap(caption, line_length):
            shapes.append(Text(_MARGIN, top + 8, line, _CAPTION_SIZE))
            top += _CAPTION_LINE_HEIGHT
    top += _MARGIN
    for scene in scenes:
        shapes += [_shifted(shape, _MARGIN, top) for shape in scene.shapes]
        top += scene.height + _MARGIN
    return Scene(width + 2 * _MARGIN, top, shapes)


def _shifted(shape: Shape, dx: float, dy: float) -> Shape:
    if isinstance(shape, Curve):
        return shape._replace(points=[(x + dx, y + dy) for x, y in shape.points])
    return shape._replace(x=shape.x + dx, y=shape.y + dy)
