"""Draws a scene with matplotlib, in the same way for a page and for a picture file.

Shapes go straight to a matplotlib backend, with no artist for each, since a page holds tens of thousands.
"""

import functools
import io
import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.path
import matplotlib.text
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import BoxStyle
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from whyrl.viz.scene import Box, Line, Picture, Point, Scene, Shape, Text

_POINTS_PER_INCH = 72  # A scene's unit is the point.
_MAX_PIXELS = 12_000  # on a side of a picture file
_ROUNDED_CORNERS = BoxStyle.Round(pad=0, rounding_size=7)
_BEZIER_CODES = [matplotlib.path.Path.MOVETO, *[matplotlib.path.Path.CURVE4] * 3]
_FONT_SCALE = 0.92  # DejaVu Sans, which comes with matplotlib, is wider than most fonts.
_BASELINE_DROP = 0.34  # from the middle of a line of text to its baseline, as a fraction of the font size
_FRACTION_LEFT_OF_X = {"left": 0.0, "center": 0.5, "right": 1.0}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def scene_to_svg(scene: Scene) -> str:
    """Return a scene as an SVG element for a page, with selectable text and with tooltips."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name may be in a script that the font lacks.
        backend: Any = RendererSVG(scene.width, scene.height, buffer, metadata=_NO_METADATA)
        painter = _Painter(backend, scene.height)
        for shape in scene.shapes:
            if isinstance(shape, Box | Line) and shape.tooltip:
                backend.writer.start("g")
                backend.writer.element("title", shape.tooltip)
                painter.draw(shape)
                backend.writer.end("g")
            else:
                painter.draw(shape)
        backend.finalize()
    document = buffer.getvalue()
    return document[document.index("<svg") :]  # without the XML prolog


def write_picture_file(path: Path, scene: Scene) -> None:
    """Write a scene as PNG, SVG or PDF."""
    figure = Figure(figsize=(scene.width / _POINTS_PER_INCH, scene.height / _POINTS_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, scene.width), ylim=(scene.height, 0), autoscale_on=False)
    axes.axis("off")
    for shape in scene.shapes:
        if isinstance(shape, Picture):
            height, width, _ = shape.pixels.shape
            extent = (shape.x, shape.x + width, shape.y + height, shape.y)
            axes.imshow(shape.pixels, extent=extent, aspect="auto")
    figure.add_artist(_SceneArtist(scene)).set_zorder(1)
    zoom = min(2, _MAX_PIXELS / max(scene.width, scene.height))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(path, dpi=_POINTS_PER_INCH * zoom)


class _SceneArtist(Artist):
    """Lets a figure draw a scene with whichever backend its file format needs."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self._scene = scene

    def draw(self, renderer: Any) -> None:
        painter = _Painter(renderer, self._scene.height)
        for shape in self._scene.shapes:
            painter.draw(shape)


class _Painter:
    """Draws boxes, text and lines with a matplotlib backend, for a scene of the given height."""

    def __init__(self, backend: Any, height: float) -> None:
        self._backend = backend
        self._scale = backend.points_to_pixels(1.0)
        self._top = height * self._scale
        self._transform = Affine2D().scale(self._scale, -self._scale).translate(0, self._top).frozen()
        # The SVG backend reads the alignment from this, so that a browser can align text in its own font.
        self._text_anchor = matplotlib.text.Text()

    def draw(self, shape: Shape) -> None:
        if isinstance(shape, Text):
            self._draw_text(shape)
        elif isinstance(shape, Box):
            outline = _ROUNDED_CORNERS(shape.x, shape.y, shape.width, shape.height, 1)
            self._draw_path(outline, stroke=shape.edge, fill=shape.fill)
        elif isinstance(shape, Line):
            path = matplotlib.path.Path(np.round(shape.points, 1), _BEZIER_CODES if shape.is_arrow else None)
            self._draw_path(path, stroke=shape.colour, width=shape.width, is_dashed=shape.is_dashed)
            if shape.is_arrow:
                self._draw_path(matplotlib.path.Path(np.round(_arrow_head(shape), 1)), fill=shape.colour)

    def _draw_path(
        self,
        path: matplotlib.path.Path,
        *,
        stroke: str = "none",
        fill: str | None = None,
        width: float = 1,
        is_dashed: bool = False,
    ) -> None:
        context = self._backend.new_gc()
        context.set_foreground(stroke)
        context.set_linewidth(0 if stroke == "none" else round(width, 2))
        if is_dashed:
            context.set_dashes(0, (4, 3))
        self._backend.draw_path(context, path, self._transform, fill and to_rgba(fill))
        context.restore()

    def _draw_text(self, text: Text) -> None:
        x = round(text.x, 1) * self._scale
        y = self._top - round(text.y + _BASELINE_DROP * text.size, 1) * self._scale
        self._text_anchor.set_position((x, y))
        self._text_anchor.set_horizontalalignment(text.align)  # type: ignore[arg-type]
        if fraction := _FRACTION_LEFT_OF_X[text.align]:
            x -= fraction * _text_width(text.text, text.size) * self._scale
        if self._backend.flipy():
            y = self._backend.get_canvas_width_height()[1] - y
        context = self._backend.new_gc()
        context.set_foreground(text.colour)
        self._backend.draw_text(context, x, y, text.text, _font(text.size), 0, mtext=self._text_anchor)
        context.restore()


@functools.cache
def _font(size: float) -> FontProperties:
    return FontProperties(family=["DejaVu Sans"], size=round(_FONT_SCALE * size, 1))


@functools.lru_cache(maxsize=4096)
def _text_width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, _font(size), ismath=False)[0]


def _arrow_head(arrow: Line) -> list[Point]:
    """Return the corners of the triangle at the end of an arrow."""
    (previous_x, previous_y), (x, y) = arrow.points[-2:]
    size = 3 + 0.6 * arrow.width
    angle = math.atan2(y - previous_y, x - previous_x)
    dx, dy = size * math.cos(angle), size * math.sin(angle)
    return [(x + 1.5 * dx, y + 1.5 * dy), (x - dy, y + dx), (x + dy, y - dx)]
