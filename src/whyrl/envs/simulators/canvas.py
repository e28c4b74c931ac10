"""A small canvas for drawing frames, with no display."""

from collections.abc import Iterable

import numpy as np

from whyrl.core.colours import INK

_WIDTH, _HEIGHT = 480, 320
_OVERSAMPLING = 2  # Pillow does not smooth edges, so draw large and shrink.

Point = tuple[float, float]


class Canvas:
    """An image that is drawn on in world units, with y upward. It shows `width` units around `centre`."""

    def __init__(self, *, centre: Point, width: float) -> None:
        from PIL import Image, ImageDraw

        self._image = Image.new("RGB", (_WIDTH * _OVERSAMPLING, _HEIGHT * _OVERSAMPLING), "white")
        self._pen = ImageDraw.Draw(self._image)
        self._centre, self._scale = centre, self._image.width / width

    def line(self, points: Iterable[Point], *, thickness: float, colour: str) -> None:
        """Draw a line through the points."""
        pixels = [self._pixel(point) for point in points]
        self._pen.line(pixels, colour, max(1, round(thickness * self._scale)), joint="curve")

    def disc(self, centre: Point, *, radius: float, colour: str) -> None:
        """Draw a filled circle."""
        (x, y), size = self._pixel(centre), radius * self._scale
        self._pen.ellipse((x - size, y - size, x + size, y + size), colour)

    def rod(self, start: Point, end: Point, *, thickness: float, colour: str) -> None:
        """Draw a bar with rounded ends and a hinge at `start`."""
        self.line([start, end], thickness=thickness, colour=colour)
        for point in (start, end):
            self.disc(point, radius=thickness / 2, colour=colour)
        self.disc(start, radius=thickness / 4, colour=INK)

    def pixels(self) -> np.ndarray:
        """Return the image, [height, width, 3] uint8."""
        return np.asarray(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: Point) -> Point:
        x, y = ((value - middle) * self._scale for value, middle in zip(point, self._centre, strict=True))
        return self._image.width / 2 + x, self._image.height / 2 - y
