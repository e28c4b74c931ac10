"""Hashing of observations, so that visits to similar ones can be counted together (Tang et al. 2017)."""

import math

import numpy as np
from gymnasium import spaces

from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import stateful
from whyrl.nets.normalizer import Normalizer

NUM_BUCKETS = 262_139  # a prime, so that no difference between two entries cancels out
_MAX_AXES = 6
# Within two standard deviations of the mean, the grid has about this many cells, and this many on one axis.
_CELLS, _MAX_CELLS_PER_AXIS = 4096, 32


@stateful("normalizer")
class ObservationHash:
    """Maps the newest frame of an observation to one of `NUM_BUCKETS` buckets.

    Discrete and integer entries are hashed exactly. Real entries, and random projections of each image, are
    standardised, projected on a few random axes if there are many, and rounded to a grid.
    """

    def __init__(self, layout: ObservationLayout, rng: np.random.Generator) -> None:
        self._layout = layout
        self._is_real = np.zeros(layout.vector_size // layout.frames, bool)
        for part in layout.parts:
            space = part.leaf.space
            self._is_real[part.entries] = isinstance(space, spaces.Box) and space.dtype.kind == "f"
        self._pixel_axes = [_random_axes(math.prod(image.shape), rng) for image in layout.images]
        num_real = int(self._is_real.sum()) + sum(axes.shape[1] for axes in self._pixel_axes)
        self.normalizer = Normalizer(np.ones(num_real, bool)) if num_real else None
        axes = _random_axes(num_real, rng)
        cells_per_axis = min(_CELLS ** (1 / max(axes.shape[1], 1)), _MAX_CELLS_PER_AXIS)
        self._grid_axes = axes * cells_per_axis / 4
        self._cell_multipliers = rng.integers(1, NUM_BUCKETS, axes.shape[1])
        self._entry_multipliers = rng.integers(1, NUM_BUCKETS, len(self._is_real))[~self._is_real]

    def update(self, obs: np.ndarray) -> np.ndarray:
        """Add observations [batch, obs_size] to the running statistics, and return their buckets [batch]."""
        layout, frame = self._layout, obs[:, -self._layout.frame_size :]
        vector = layout.vector(frame) if layout.parts else np.empty((len(obs), 0), np.float32)
        total = vector[:, ~self._is_real].astype(np.int64) @ self._entry_multipliers
        if self.normalizer:
            images = [
                frame[:, image.bytes].view(image.dtype).astype(np.float32) @ axes
                for image, axes in zip(layout.images, self._pixel_axes, strict=True)
            ]
            real = np.concatenate([vector[:, self._is_real], *images], axis=1)
            self.normalizer.update(real)
            cell = np.rint(self.normalizer.apply(real) @ self._grid_axes)
            total += cell.astype(np.int64) @ self._cell_multipliers
        return total % NUM_BUCKETS


def _random_axes(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return directions [size, axes] of about unit length; the coordinate axes if there are few."""
    if size <= _MAX_AXES:
        return np.eye(size, dtype=np.float32)
    return rng.standard_normal((size, _MAX_AXES), np.float32) / math.sqrt(size)
