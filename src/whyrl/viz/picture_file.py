"""Writes a figure or a scene to a picture file with matplotlib."""

import io
import warnings
from pathlib import Path
from typing import Any, BinaryIO

from whyrl.viz.scene import Picture, Scene, Shape, Text

_POINTS_PER_INCH = 72  # A scene's unit is the point.
_MAX_PIXELS = 12_000  # on a side
_FONT_SCALE = 0.92  # DejaVu Sans, which comes with matplotlib, is wider than most fonts.


def save_figure(figure: Any, file: Path | BinaryIO, **options: Any) -> None:
    """Save a matplotlib figure. A PDF embeds TrueType fonts, because publishers refuse those of Type 3."""
    from matplotlib import rc_context

    with rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name may be in a script that the font lacks.
        figure.savefig(file, **options)


def png_of(figure: Any) -> bytes:
    """Return a matplotlib figure as a PNG."""
    png = io.BytesIO()
    save_figure(figure, png, format="png")
    return png.getvalue()


def save_scene(path: Path, scene: Scene) -> None:
    """Write a scene as PNG, SVG or PDF, whichever the file's name ends in."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(scene.width / _POINTS_PER_INCH, scene.height / _POINTS_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, scene.width), ylim=(scene.height, 0), autoscale_on=False)
    axes.axis("off")
    for order, shape in enumerate(scene.shapes):
        _add_shape(axes, shape).set_zorder(order)
    zoom = min(2, _MAX_PIXELS / max(scene.width, scene.height))
    save_figure(figure, path, dpi=_POINTS_PER_INCH * zoom)


def _add_shape(axes: Any, shape: Shape) -> Any:
    """Add a shape to the axes, and return its artist."""
    from matplotlib import patches, path

    if isinstance(shape, Text):
        style = {"size": _FONT_SCALE * shape.size, "color": shape.colour, "ha": shape.align}
        return axes.text(shape.x, shape.y, shape.text, **style, va="center_baseline", parse_math=False)
    if isinstance(shape, Picture):
        height, width, _ = shape.pixels.shape
        extent = shape.x, shape.x + width, shape.y + height, shape.y
        return axes.imshow(shape.pixels, extent=extent, aspect="auto")
    code = {1: path.Path.LINETO, 2: path.Path.CURVE3, 3: path.Path.CURVE4}[shape.degree]
    outline = path.Path(shape.points, [path.Path.MOVETO, *[code] * (len(shape.points) - 1)])
    linestyle = "--" if shape.is_dashed else "-"
    # Unlike add_patch, add_artist does not spend time on the curve's bounds.
    return axes.add_artist(
        patches.PathPatch(outline, ec=shape.colour, fc=shape.fill, lw=shape.width, linestyle=linestyle)
    )
