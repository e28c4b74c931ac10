"""A drawing as a list of shapes, so that a page and a picture file show the same. y runs downward."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.colours import INK

PICTURE_FORMATS = (".png", ".svg", ".pdf")
CHAR_WIDTH = 0.6  # of the size of the type: about the width of a character
_DOTS, _MOST_PIXELS, _CORNER = 72, 12_000, 7

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    edge: str = "none"
    tip: str = ""


class Text(NamedTuple):
    x: float
    y: float  # its middle
    text: str
    size: float = 12
    colour: str = INK
    anchor: str = "start"  # or middle, or end


class Line(NamedTuple):
    points: Sequence[Point]
    colour: str
    width: float = 1
    is_dashed: bool = False
    is_arrow: bool = False  # Its four points are a Bézier curve, with a head at the last.
    tip: str = ""


class Picture(NamedTuple):
    """Only for a picture file: a page shows its frames by itself."""

    x: float
    y: float
    pixels: Any  # [height, width, 3]


Shape = Box | Text | Line | Picture


class Scene(NamedTuple):
    width: float
    height: float
    shapes: Sequence[Shape]


def truncate(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def stack_scenes(captions: Sequence[str], scenes: Sequence[Scene]) -> Scene:
    margin, size = 16, 14
    width = max([700, *(scene.width for scene in scenes)])
    lines = [line for caption in captions for line in textwrap.wrap(caption, int(width / size / CHAR_WIDTH))]
    shapes: list[Shape] = [Text(margin, margin + 8 + 21 * at, line, size) for at, line in enumerate(lines)]
    top = 2.0 * margin + 21 * len(lines)
    for scene in scenes:
        for shape in scene.shapes:
            if isinstance(shape, Line):
                shapes.append(shape._replace(points=[(x + margin, y + top) for x, y in shape.points]))
            else:
                shapes.append(shape._replace(x=shape.x + margin, y=shape.y + top))
        top += scene.height + margin
    return Scene(width + 2 * margin, top, shapes)


def as_svg(scene: Scene) -> str:
    """All text is escaped here."""
    size = f'viewBox="0 0 {scene.width:.0f} {scene.height:.0f}" width="{scene.width:.0f}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} dominant-baseline="central">']
    for shape in scene.shapes:
        assert not isinstance(shape, Picture)
        if isinstance(shape, Text):
            look = f'font-size="{shape.size:g}" fill="{shape.colour}" text-anchor="{shape.anchor}"'
            parts.append(f'<text x="{shape.x:.0f}" y="{shape.y:.0f}" {look}>{escape(shape.text)}</text>')
            continue
        tip = f"<title>{escape(shape.tip)}</title>" * bool(shape.tip)
        if isinstance(shape, Box):
            place = (
                f'x="{shape.x:.0f}" y="{shape.y:.0f}" width="{shape.width:.0f}" height="{shape.height:.0f}"'
            )
            parts.append(
                f'<rect {place} rx="{_CORNER}" fill="{shape.fill}" stroke="{shape.edge}">{tip}</rect>'
            )
            continue
        look = (
            f'stroke="{shape.colour}" stroke-width="{shape.width:.2g}"'
            + ' stroke-dasharray="4 3"' * shape.is_dashed
        )
        onward = "C" if shape.is_arrow else "L"
        route = f"M{_listed(shape.points[:1])}{onward}{_listed(shape.points[1:] or shape.points)}"
        parts.append(f'<path d="{route}" fill="none" {look}>{tip}</path>')
        if shape.is_arrow:
            parts.append(f'<path d="M{_listed(_head(shape))}" fill="{shape.colour}"/>')
    return "".join([*parts, "</svg>"])


def save_scene(path: Path, scene: Scene) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(scene.width / _DOTS, scene.height / _DOTS))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, scene.width), ylim=(scene.height, 0))
    axes.axis("off")
    axes.set_autoscale_on(False)
    for order, shape in zip(itertools.count(), scene.shapes):
        _add(axes, shape, order)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
        figure.savefig(path, dpi=_DOTS * min(2, _MOST_PIXELS / max(scene.width, scene.height)))


def _add(axes: Any, shape: Shape, order: int) -> None:
    from matplotlib import patches, path

    if isinstance(shape, Text):
        side = {"start": "left", "middle": "center", "end": "right"}[shape.anchor]
        look = {"size": 0.92 * shape.size, "color": shape.colour, "ha": side, "va": "center_baseline"}
        axes.text(shape.x, shape.y, shape.text, **look, zorder=order, parse_math=False)
    elif isinstance(shape, Picture):
        height, width, _ = shape.pixels.shape
        axes.imshow(shape.pixels, extent=(shape.x, shape.x + width, shape.y + height, shape.y), aspect="auto")
    elif isinstance(shape, Box):
        corners = f"round,pad=0,rounding_size={_CORNER}"
        axes.add_patch(
            patches.FancyBboxPatch(
                shape[:2], *shape[2:4], corners, fc=shape.fill, ec=shape.edge, zorder=order
            )
        )
    else:
        codes = [path.Path.MOVETO, *[path.Path.CURVE4] * 3] if shape.is_arrow else None
        look = {
            "ec": shape.colour,
            "lw": shape.width,
            "ls": "--" if shape.is_dashed else "-",
            "zorder": order,
        }
        axes.add_patch(patches.PathPatch(path.Path(shape.points, codes), fill=False, **look))
        if shape.is_arrow:
            axes.add_patch(patches.Polygon(_head(shape), color=shape.colour, lw=0, zorder=order))


def _head(arrow: Line) -> list[Point]:
    (x0, y0), (x, y), size = *arrow.points[-2:], 3 + 0.6 * arrow.width
    heading = math.atan2(y - y0, x - x0)
    along, across = size * math.cos(heading), size * math.sin(heading)
    return [(x + 1.5 * along, y + 1.5 * across), (x - across, y + along), (x + across, y - along)]


def _listed(points: Sequence[Point]) -> str:
    return " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in points)
