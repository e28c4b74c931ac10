"""Compact storage of one-hot observations in a replay buffer."""

import numpy as np

from whyrl.core.spaces.observations import ObservationLayout


class OneHotPacking:
    """Stores each one-hot group as 1 + the index of its 1, or 0 if it has none. Other entries are kept."""

    def __init__(self, layout: ObservationLayout) -> None:
        sizes, is_group = [], []
        for part in layout.parts * layout.frames:
            num_entries = part.entries.stop - part.entries.start
            group_sizes = part.one_hot.sizes if part.one_hot else np.ones(num_entries, np.int64)
            sizes.append(group_sizes)
            is_group.append(np.full(len(group_sizes), bool(part.one_hot)))
        self._sizes = np.concatenate(sizes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._is_one_hot = np.concatenate(is_group).repeat(self._sizes)
        self._codes = (1 + np.arange(layout.size) - self._starts.repeat(self._sizes)).astype(layout.dtype)
        self.size = len(self._sizes)

    def pack(self, obs: np.ndarray) -> np.ndarray:
        """Return packed rows [..., size] for observations [..., observation size]."""
        return np.add.reduceat(obs * self._codes, self._starts, axis=-1)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """Return observations [..., observation size] for packed rows [..., size]."""
        repeated = packed.repeat(self._sizes, axis=-1)
        return np.where(self._is_one_hot, repeated == self._codes, repeated)
