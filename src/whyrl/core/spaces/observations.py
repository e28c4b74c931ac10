"""Any observation as one flat row, so that batching, frame stacking and replay need not know the space.

Without images, a row is the vector of all entries, with discrete ones one-hot. With images it is bytes: each
image in its own dtype, then that vector. Stacked frames are their rows concatenated, oldest first.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError
from whyrl.core.spaces.tree import Leaf, discrete_ranges, leaves, unflatten
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS

MAX_VECTOR_SIZE = 1_000_000


@dataclass(frozen=True)
class ImagePart:
    """A leaf of the observation space that is an image, and the bytes of a row that hold it."""

    leaf: Leaf
    dtype: np.dtype
    stored_shape: tuple[int, ...]  # (planes, height, width) or (groups, height, width, channels)
    bytes: slice

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one frame: (channels, height, width)."""
        planes, height, width, *channels = self.stored_shape
        return planes * math.prod(channels), height, width

    @property
    def channels_last(self) -> bool:
        """Whether the environment gives the channels as the last axis."""
        return len(self.stored_shape) == 4

    @property
    def is_ambiguous(self) -> bool:
        """Whether the shape leaves open whether channels come first or last, as in a board of many planes."""
        if len(self.leaf.space.shape) < 3:
            return False
        first, middle, last = self.leaf.space.shape[-3:]
        if min(first, last) < 4 or middle == last:
            return False
        if first == middle:
            return first < last <= 1.25 * first
        # Two heuristics must agree: channels are the shorter end, and the image is the squarer pair of axes.
        squarer_first = abs(math.log(first / middle)) < abs(math.log(middle / last))
        return first == last or squarer_first != (last < first)

    def as_stored(self, pixels: np.ndarray) -> np.ndarray:
        """Return pixels in the storage dtype, or raise InputError if the cast would change them."""
        if pixels.dtype == self.dtype or self.dtype.kind == "f":
            return np.ascontiguousarray(pixels, self.dtype)
        with np.errstate(invalid="ignore"):
            stored = np.ascontiguousarray(pixels, self.dtype)
        if (changed := stored != pixels).any():
            raise InputError(
                f"{self.leaf.name('The observation')} holds {pixels[changed][0]:.3g}, but its space declares "
                f"{self.leaf.space.dtype}, whose pixels are whole numbers from 0 to 255. Return them "
                "unscaled, or declare the space as float32 with their real bounds."
            )
        return stored

    @property
    def value_range(self) -> tuple[float, float]:
        """The bounds of the pixel values, or (0, 1) where the space gives no finite ones."""
        space = self.leaf.space
        if not isinstance(space, spaces.Box):
            return 0.0, 1.0
        low, high = float(space.low.min()), float(space.high.max())
        return (low, high) if 0 < high - low < 1e30 else (0.0, 1.0)


class OneHotGroups(NamedTuple):
    """The one-hot encoding of a discrete leaf. Each array has one item for each entry of the leaf."""

    starts: np.ndarray  # its lowest value
    sizes: np.ndarray  # its number of values
    offsets: np.ndarray  # where its group begins in the vector


@dataclass(frozen=True)
class VectorPart:
    """A leaf of the observation space that is not an image, and the entries of the vector that hold it."""

    leaf: Leaf
    entries: slice
    one_hot: OneHotGroups | None

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return the leaf's values [batch, *shape] for its entries [batch, entries] of the vector."""
        if self.one_hot is not None:
            groups = np.split(values, np.cumsum(self.one_hot.sizes)[:-1], axis=1)
            values = np.column_stack([group.argmax(1) for group in groups]) + self.one_hot.starts
        return values.astype(self.leaf.space.dtype).reshape(len(values), *self.leaf.space.shape)


class ObservationLayout:
    """The conversion between an observation space and flat rows of `frames` stacked frames."""

    def __init__(
        self, space: Any, *, frames: int = 1, image_layout: str = "auto", max_items: int = DEFAULT_MAX_ITEMS
    ) -> None:
        self.space, self.frames = space, frames
        self.images: list[ImagePart] = []
        self.parts: list[VectorPart] = []
        self._image_bytes = self._num_entries = 0
        for leaf in leaves(space, max_items=max_items):
            stored_shape = None if leaf.convert else _image_shape(leaf.space, image_layout)
            if stored_shape:
                self._add_image(leaf, stored_shape)
            else:
                self._add_vector(leaf)
        self.vector_size = frames * self._num_entries
        if not self.images and not self._num_entries:
            raise InputError("The observation space is empty. Give the agent at least one number to see.")
        if self.vector_size > MAX_VECTOR_SIZE:
            raise InputError(
                f"The observation has {self.vector_size:,} inputs (a discrete one counts once for each of "
                f"its values), and the limit is {MAX_VECTOR_SIZE:,}. Declare large counts as a Box."
            )
        # Near 1e9, float32 cannot tell neighbours apart, so the cast waits until after normalizing.
        boxes = [part.leaf.space.dtype for part in self.parts if isinstance(part.leaf.space, spaces.Box)]
        self.vector_dtype = np.result_type(np.float32, *boxes)
        self.dtype = np.dtype(np.uint8) if self.images else self.vector_dtype
        vector_bytes = self._num_entries * self.vector_dtype.itemsize
        self.frame_size = self._image_bytes + vector_bytes if self.images else self._num_entries
        self.size = frames * self.frame_size
        self._plain_shape = space.shape if isinstance(space, spaces.Box) and not self.images else None

    def encode(self, observation: Any, row: np.ndarray) -> None:
        """Write one raw observation into `row` [frame_size]."""
        is_plain = type(observation) is np.ndarray and observation.shape == self._plain_shape
        if is_plain and observation.dtype.kind == "f":
            row[:] = observation.ravel()
            return
        for image in self.images:
            pixels = image.leaf.extract(observation, "observation")
            row[image.bytes] = image.as_stored(pixels).ravel().view(np.uint8)
        vector = np.zeros(self._num_entries, self.vector_dtype)
        for part in self.parts:
            values = part.leaf.extract(observation, "observation").ravel()
            if part.one_hot is None:
                vector[part.entries] = values
                continue
            starts, sizes, offsets = part.one_hot
            index = values - starts
            if not ((index >= 0) & (index < sizes) & (index % 1 == 0)).all():
                raise InputError(
                    f"The value {values.tolist()} of {part.leaf.name('the observation')} is outside "
                    f"{part.leaf.space}. Change the value or the space."
                )
            vector[offsets + index.astype(np.int64)] = 1
        row[self._image_bytes :] = vector.view(self.dtype)

    def encode_batch(self, observations: Any) -> np.ndarray:
        """Return rows [batch, frame_size] for a list of raw observations, or for one stacked array."""
        is_stacked = isinstance(observations, np.ndarray) and observations.dtype != object
        if is_stacked and isinstance(self.space, spaces.Box):
            if self.images:
                observations = self.images[0].as_stored(observations)
                return observations.reshape(len(observations), -1).view(self.dtype)
            return np.ascontiguousarray(observations, self.dtype).reshape(len(observations), -1)
        rows = np.empty((len(observations), self.frame_size), self.dtype)
        for observation, row in zip(observations, rows, strict=True):
            self.encode(observation, row)
        return rows

    def decode(self, obs: np.ndarray) -> list[Any]:
        """Return the raw observations of rows [batch, frame_size], which must hold no image."""
        columns: list[Any] = []
        for part in self.parts:
            if part.leaf.convert:
                raise InputError("This needs observations of a fixed size, without Text, Sequence or Graph.")
            values = part.decode(obs[:, part.entries])
            columns.append(values.tolist() if isinstance(part.leaf.space, spaces.Discrete) else values)
        if not self.parts[0].leaf.path:
            return list(columns[0])
        return [unflatten(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def vector(self, obs: np.ndarray) -> np.ndarray:
        """Return the entries of `obs` [batch, size] that are not images, as [batch, vector_size]."""
        if not self.images:
            return obs
        tail = obs.reshape(len(obs), -1, self.frame_size)[..., self._image_bytes :]
        return np.ascontiguousarray(tail).view(self.vector_dtype).reshape(len(obs), -1)

    def frame_vectors(self, obs: np.ndarray) -> np.ndarray:
        """Return a view [batch, frames, entries] of the entries of `obs` that are not images."""
        frames = obs.reshape(len(obs), self.frames, self.frame_size)
        return frames[..., self._image_bytes :].view(self.vector_dtype) if self.images else frames

    def pixels(self, obs: np.ndarray, image: ImagePart) -> np.ndarray:
        """Return one image of `obs` as [batch, frames * channels, height, width], in its own dtype."""
        stored = obs.reshape(len(obs), -1, self.frame_size)[..., image.bytes].view(image.dtype)
        stored = stored.reshape(len(obs), -1, *image.stored_shape)
        channels_first = np.moveaxis(stored, -1, 3) if image.channels_last else stored
        return channels_first.reshape(len(obs), -1, *image.shape[1:])

    def find_non_finite(self, obs: np.ndarray) -> tuple[int, str] | None:
        """Return the row and the name of the first NaN or infinity in `obs` [batch, frame_size], if any."""
        finite = np.isfinite(self.vector(obs))
        if not finite.all():
            row, entry = np.argwhere(~finite)[0]
            return int(row), self.names[entry]
        for image in self.images:
            if image.dtype.kind != "f":
                continue
            finite = np.isfinite(self.pixels(obs, image))
            if not finite.all():
                return int(np.argwhere(~finite)[0, 0]), image.leaf.name("observation")
        return None

    @cached_property
    def names(self) -> list[str]:
        """The name of each entry of one frame's vector."""
        names = []
        for part in self.parts:
            entries = part.leaf.entry_names("observation")
            if part.one_hot is None:
                names += entries
            else:
                for name, start, size in zip(entries, part.one_hot.starts, part.one_hot.sizes, strict=True):
                    names += [f"{name}={value}" for value in range(start, start + size)]
        return names

    @property
    def leaves(self) -> list[Leaf]:
        """The leaves of the space: the images, then the parts of the vector."""
        return [image.leaf for image in self.images] + [part.leaf for part in self.parts]

    @property
    def is_continuous(self) -> np.ndarray:
        """[vector_size] bool: the entries that come from a Box, which are the ones to normalize."""
        is_box = np.zeros(self._num_entries, bool)
        for part in self.parts:
            is_box[part.entries] = isinstance(part.leaf.space, spaces.Box)
        return np.tile(is_box, self.frames)

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and highest value of each entry of one frame's vector, [2, entries]."""
        bounds = np.array([[0.0], [1.0]]).repeat(self._num_entries, 1)
        for part in self.parts:
            if isinstance(space := part.leaf.space, spaces.Box):
                bounds[:, part.entries] = space.low.ravel(), space.high.ravel()
        return bounds

    def describe(self) -> str:
        """Return a short description for a person, such as "4 numbers, 2 frames stacked"."""
        parts = []
        if self._num_entries:
            parts.append("1 number" if self._num_entries == 1 else f"{self._num_entries:,} numbers")
        for leaf in (part.leaf for part in self.parts if part.leaf.convert):
            is_text = isinstance(leaf.space, spaces.MultiBinary)
            form = "a bag of words" if is_text else f"padded to {leaf.space.shape[0]} (max_items)"
            parts.append(f"of which {leaf.name('the observation')} is {form}")
        for image in self.images:
            channels, height, width = image.shape
            order = "last (image_layout=hwc)" if image.channels_last else "first (image_layout=chw)"
            name = f"{image.leaf.name('')} ".lstrip().removeprefix("image ")
            parts.append(f"image {name}of {height}x{width}, {channels} channels {order}")
        if self.frames > 1:
            parts.append(f"{self.frames} frames stacked")
        return ", ".join(parts)

    def _add_image(self, leaf: Leaf, stored_shape: tuple[int, ...]) -> None:
        is_bytes = isinstance(leaf.space, spaces.MultiBinary) or leaf.space.dtype in (np.uint8, np.bool_)
        dtype = np.dtype(np.uint8 if is_bytes else np.float32)
        end = self._image_bytes + math.prod(stored_shape) * dtype.itemsize
        self.images.append(ImagePart(leaf, dtype, stored_shape, slice(self._image_bytes, end)))
        self._image_bytes = end

    def _add_vector(self, leaf: Leaf) -> None:
        one_hot, count = None, math.prod(leaf.space.shape)
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            starts, sizes = discrete_ranges(leaf.space)
            one_hot = OneHotGroups(starts, sizes, self._num_entries + np.cumsum(sizes) - sizes)
            count = sum(sizes.tolist())  # as Python integers, which cannot overflow
        self.parts.append(VectorPart(leaf, slice(self._num_entries, self._num_entries + count), one_hot))
        self._num_entries += count


def _image_shape(space: Any, layout: str) -> tuple[int, ...] | None:
    """Return the `stored_shape` of a leaf that is an image, or None if it is to be read as a vector."""
    if layout == "flat" or not isinstance(space, spaces.Box | spaces.MultiBinary):
        return None
    shape = tuple(int(side) for side in space.shape)
    if len(shape) == 2:
        is_image = layout != "auto" or (space.dtype == np.uint8 and min(shape) >= 8)
        return (1, *shape) if is_image else None
    if len(shape) < 3:
        return None
    groups, (first, middle, last) = math.prod(shape[:-3]), shape[-3:]
    if layout == "auto":
        # Two equal sides are a square image; otherwise the channels are the shorter end.
        channels_last = first == middle or (middle != last and last <= first)
        if min(middle, first if channels_last else last) < 4:
            return None
        layout = "hwc" if channels_last else "chw"
    return (groups, first, middle, last) if layout == "hwc" else (groups * first, middle, last)
