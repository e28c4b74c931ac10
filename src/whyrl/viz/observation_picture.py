"""A picture of an observation, for videos of an environment that cannot render."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from whyrl.core.colours import BLUE, GREY, INK
from whyrl.core.spaces.observations import ObservationLayout

_WIDTH, _ROW_HEIGHT, _MAX_ROWS = 480, 20, 24
_BAR_ORIGIN, _MAX_BAR_LENGTH = 375, 95
_DARK_THRESHOLD = 0.1  # An image that has never been brighter than this is rescaled.


class ObservationPicture:
    """Draws an observation's first image, or else a bar for each entry, scaled by its largest size so far."""

    def __init__(self, layout: ObservationLayout) -> None:
        self._layout = layout
        self._running_max: np.ndarray | float = 1e-12

    def draw(self, observation: Any) -> np.ndarray:
        """Return the picture [height, width, 3] of an observation as the environment gave it."""
        return self.draw_row(self._layout.encode_batch([observation]))

    def draw_row(self, obs: np.ndarray) -> np.ndarray:
        """Return the picture [height, width, 3] of one flattened, unstacked observation [1, frame_size]."""
        return np.asarray(self._draw_image(obs) if self._layout.images else self._draw_bars(obs[0]))

    def _draw_image(self, obs: np.ndarray) -> Image.Image:
        image = self._layout.images[0]
        low, high = image.value_range
        planes = np.clip((self._layout.pixels(obs, image)[0] - low) / (high - low), 0, 1)
        self._running_max = max(float(np.max(self._running_max)), float(planes.max()))
        if self._running_max < _DARK_THRESHOLD:  # Small codes stored as bytes, as in MiniGrid, look black.
            planes = planes / self._running_max
        rgb = planes if len(planes) == 3 else planes.max(0, keepdims=True).repeat(3, 0)
        zoom = max(1, _WIDTH // max(planes.shape[1:]))
        picture = Image.fromarray((np.moveaxis(rgb, 0, -1) * 255).astype(np.uint8))
        return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)

    def _draw_bars(self, vector: np.ndarray) -> Image.Image:
        self._running_max = np.maximum(self._running_max, np.abs(vector))
        bar_ends = _BAR_ORIGIN + _MAX_BAR_LENGTH * (vector / self._running_max)
        picture = Image.new("RGB", (_WIDTH, _ROW_HEIGHT * (min(len(vector), _MAX_ROWS) + 1)), "white")
        pen = ImageDraw.Draw(picture)
        pen.line([(_BAR_ORIGIN, 0), (_BAR_ORIGIN, picture.height)], GREY)
        # A long vector is usually one-hot, so only its nonzero entries are shown.
        entries = np.arange(len(vector)) if len(vector) <= _MAX_ROWS else np.flatnonzero(vector)[:_MAX_ROWS]
        for row, entry in enumerate(entries):
            top, end = _ROW_HEIGHT * (row + 0.6), bar_ends[entry]
            pen.text((10, top), self._layout.names[entry][:30], INK, font_size=12)
            pen.text((200, top), f"{vector[entry]:.5g}", INK, font_size=12)
            pen.rectangle((min(_BAR_ORIGIN, end), top + 2, max(_BAR_ORIGIN, end), top + 14), BLUE)
        return picture
