"""A picture of what the agent sees, for videos of an environment that cannot render."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from whyrl.core.colours import BLUE, GREY, INK
from whyrl.core.spaces.observations import ObservationLayout

_WIDTH, _ROW_HEIGHT, _MOST_ROWS = 480, 20, 24
_BAR_ZERO, _BAR_REACH = 375, 95
_DARK = 0.1


class ObservationPicture:
    """The first image if there is one; else a bar for each entry, scaled by its largest size so far."""

    def __init__(self, layout: ObservationLayout) -> None:
        self._layout = layout
        self._largest: np.ndarray | float = 1e-12

    def draw(self, observation: Any) -> np.ndarray:
        obs = np.empty((1, self._layout.frame_size), self._layout.dtype)
        self._layout.encode(observation, obs[0])
        return self.draw_row(obs)

    def draw_row(self, obs: np.ndarray) -> np.ndarray:
        """Of one frame [1, frame_size]."""
        return np.asarray(self._image(obs) if self._layout.images else self._bars(obs[0]))

    def _image(self, obs: np.ndarray) -> Image.Image:
        image = self._layout.images[0]
        low, high = image.value_range
        planes = np.clip((self._layout.pixels(obs, image)[0] - low) / (high - low), 0, 1)
        self._largest = max(float(np.max(self._largest)), float(planes.max()))
        if self._largest < _DARK:  # Small codes in a space of bytes, as MiniGrid's are, would all look black.
            planes = planes / self._largest
        colours = planes if len(planes) == 3 else planes.max(0, keepdims=True).repeat(3, 0)
        zoom = max(1, _WIDTH // max(planes.shape[1:]))
        picture = Image.fromarray((np.moveaxis(colours, 0, -1) * 255).astype(np.uint8))
        return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)

    def _bars(self, vector: np.ndarray) -> Image.Image:
        self._largest = np.maximum(self._largest, np.abs(vector))
        picture = Image.new("RGB", (_WIDTH, _ROW_HEIGHT * (min(len(vector), _MOST_ROWS) + 1)), "white")
        pen = ImageDraw.Draw(picture)
        pen.line([(_BAR_ZERO, 0), (_BAR_ZERO, picture.height)], GREY)
        # Of a long vector, usually one-hot, the entries that are not zero say the most.
        entries = np.arange(len(vector)) if len(vector) <= _MOST_ROWS else np.flatnonzero(vector)[:_MOST_ROWS]
        for row, entry in enumerate(entries):
            top, end = _ROW_HEIGHT * (row + 0.6), _BAR_ZERO + _BAR_REACH * (vector / self._largest)[entry]
            pen.text((10, top), self._layout.names[entry][:30], INK, font_size=12)
            pen.text((200, top), f"{vector[entry]:.5g}", INK, font_size=12)
            pen.rectangle((min(_BAR_ZERO, end), top + 2, max(_BAR_ZERO, end), top + 14), BLUE)
        return picture
