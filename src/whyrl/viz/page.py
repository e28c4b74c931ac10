"""HTML pages, rendered from the autoescaped Jinja2 templates in `templates/`."""

import base64
import functools
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from whyrl.core import colours
from whyrl.viz.scene import Curve, Point

if TYPE_CHECKING:
    import jinja2

# The CSS variables that every template can use.
_PALETTE = {
    "ink": colours.INK,
    "blue": colours.BLUE,
    "orange": colours.ORANGE,
    "grey": colours.GREY,
    "dark-grey": colours.DARK_GREY,
    "pale-blue": colours.PALE_BLUE,
    "pale-orange": colours.PALE_ORANGE,
    "pale-green": colours.PALE_GREEN,
    "pale-grey": colours.PALE_GREY,
}


class Section(NamedTuple):
    """A figure under a heading and a paragraph."""

    heading: str
    text: str
    png: bytes


def render(template: str, *, title: str, **context: Any) -> str:
    """Return the HTML that a template makes of `context`, with all text escaped."""
    return _environment().get_template(template).render(title=title, palette=_PALETTE, **context)


def page(title: str, introduction: str, sections: Iterable[Section]) -> str:
    """Return a page of figures that needs no other file."""
    return render("figures.html.j2", title=title, introduction=introduction, sections=sections)


def png_data_url(png: bytes) -> str:
    """Return the URL that embeds a PNG image in a page."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


@functools.lru_cache(maxsize=1024)  # Most boxes, arrows and axes are in the same place at every step.
def _path_data(points: tuple[Point, ...], degree: int) -> str:
    """Return the `d` attribute of the SVG path of a curve."""
    command = {1: "L", 2: "Q", 3: "C"}[degree]
    # One formatting operation for the whole curve is several times as quick as one for each point.
    template = f"M%.5g,%.5g{command}" + "%.5g,%.5g " * len(points[1:] or points)
    return template % tuple(chain(points[0], *(points[1:] or points)))


def make_environment(*packages: str) -> "jinja2.Environment":
    """Return an autoescaping environment for the `templates/` of some packages, which can draw a scene."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, packages))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["png_data_url"] = png_data_url
    environment.filters["path_data"] = lambda points, degree: _path_data(tuple(points), degree)
    environment.tests["curve"] = lambda shape: isinstance(shape, Curve)
    return environment


@functools.cache
def _environment() -> "jinja2.Environment":
    return make_environment("whyrl.viz")
