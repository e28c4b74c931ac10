"""A drawing as a list of shapes, which can go on a page or into a picture file. y runs downward."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whyrl.core.colours import INK

PICTURE_FORMATS = (".png", ".svg", ".pdf")
CHAR_WIDTH = 0.6  # the rough width of a character, as a fraction of the font size

_MARGIN, _MIN_WIDTH = 16, 700
_CAPTION_SIZE, _CAPTION_LINE_HEIGHT = 14, 21

Point = tuple[float, float]


class Box(NamedTuple):
    """A rectangle with rounded corners, whose top left corner is at (x, y)."""

    x: float
    y: float
    width: float
    height: float
    fill: str
    edge: str = "none"
    tooltip: str = ""


class Text(NamedTuple):
    """One line of text, centred vertically on y."""

    x: float
    y: float
    text: str
    size: float = 12
    colour: str = INK
    align: str = "left"  # which part of it is at x: left, center or right


class Line(NamedTuple):
    """A line through points, or an arrow."""

    points: Sequence[Point]
    colour: str
    width: float = 1
    is_dashed: bool = False
    is_arrow: bool = False  # An arrow's four points are a cubic Bézier curve, with a head at the last.
    tooltip: str = ""


class Picture(NamedTuple):
    """An image whose top left corner is at (x, y). Only for a picture file: a page shows frames by itself."""

    x: float
    y: float
    pixels: np.ndarray  # [height, width, 3]


Shape = Box | Text | Line | Picture


class Scene(NamedTuple):
    """A drawing. Later shapes cover earlier ones."""

    width: float
    height: float
    shapes: Sequence[Shape]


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


def save_scene(path: Path, scene: Scene) -> None:
    """Write a scene to a picture file, in the format that the file's name ends in."""
    from whyrl.viz.renderer import write_picture_file  # It imports matplotlib, which is slow.

    write_picture_file(path, scene)


def _shifted(shape: Shape, dx: float, dy: float) -> Shape:
    if isinstance(shape, Line):
        return shape._replace(points=[(x + dx, y + dy) for x, y in shape.points])
    return shape._replace(x=shape.x + dx, y=shape.y + dy)
