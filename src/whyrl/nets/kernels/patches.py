"""Finding the repeated patches in a batch of rendered images, so that a convolution computes each only once.

Images are cut into square blocks, and equal blocks get the same id. Equal windows of those ids get the same
id in turn, and so on through the layers. A window that is the same as in the previous image keeps its id.
Any other is looked up by its 64-bit hash, so two patches count as equal if their hashes are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.system.jit import njit_without_allocation

# If more of a batch's blocks are distinct, as in photographs, plain convolutions are faster.
_MAX_DISTINCT_SHARE = 0.13
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=4096, dtype=np.uint64) * 2 + 1
_EMPTY = -1


class Window(NamedTuple):
    """The kernel size and the stride of a convolution."""

    kernel: int
    stride: int


class Patches(NamedTuple):
    """The distinct blocks of a batch of images, and the inputs of each layer's distinct outputs."""

    blocks: np.ndarray  # [distinct blocks, channels, side, side]
    sources: list[np.ndarray]
    """For each layer, [distinct outputs, taps]: the distinct input that each tap (kernel position) reads.
    The last is for the dense layer, whose taps are a feature map's positions and whose outputs are images."""


def block_side(first: Window) -> int:
    """Return the side of the largest square blocks that tile every window of the first convolution."""
    return math.gcd(*first)


def find_patches(pixels: np.ndarray, windows: Sequence[Window]) -> Patches | None:
    """Return the distinct patches of a batch of images, or None if too few of them repeat.

    `pixels` is uint8 [batch, channels, height, width]. `windows` describes convolutions without padding.
    """
    pixels, side = np.require(pixels, requirements=["C", "W"]), block_side(windows[0])
    batch, channels, height, width = pixels.shape
    if max(channels * side**2, *(window.kernel**2 for window in windows)) > len(_MULTIPLIERS):
        return None
    max_distinct = int(_MAX_DISTINCT_SHARE * batch * (height // side) * (width // side))
    ids, blocks = _distinct_windows(pixels, side, side, max_distinct)
    if not 0 < len(blocks) <= max_distinct:
        return None
    first_in_blocks, sources = Window(windows[0].kernel // side, windows[0].stride // side), []
    for kernel, stride in [first_in_blocks, *windows[1:]]:
        ids, contents = _distinct_windows(ids, kernel, stride, ids.size)
        sources.append(contents)
    return Patches(blocks.reshape(-1, channels, side, side), [*sources, ids.reshape(batch, -1)])


@njit(cache=True)
def _distinct_windows(
    grid: np.ndarray, kernel: int, stride: int, max_distinct: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the id [batch, 1, rows, columns] of each window, and the entries of each distinct window.

    `grid` is [batch, channels, height, width]. The search stops once it has found over `max_distinct`.
    """
    batch, channels, height, width = grid.shape
    rows, columns = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    corners = _offsets(1, 0, rows, columns, stride * width, stride)
    entries = _offsets(channels, height * width, kernel, kernel, width, 1)
    ids, images = np.empty((batch, rows * columns), np.uint32), grid.reshape(batch, -1)
    max_distinct = min(max_distinct, ids.size) + 1
    bits = int(np.log2(max_distinct)) + 2
    table = np.full(1 << bits, _EMPTY, np.int32)  # a hash table of ids, with linear probing
    keys, contents = np.empty(max_distinct, np.uint64), np.empty((max_distinct, len(entries)), grid.dtype)
    changed, scratch = np.arange(len(corners)).astype(np.uint32), np.empty((2, height * width), np.uint8)
    count, num_changed = 0, len(changed)
    for index in range(batch):
        image, image_ids = images[index], ids[index]
        if index:
            num_changed = _changed_windows(image, images[index - 1], kernel, width, corners, scratch, changed)
            previous_ids = ids[index - 1]
            for window in range(len(image_ids)):
                image_ids[window] = previous_ids[window]
        for window in changed[:num_changed]:
            key, corner = np.uint64(0), corners[window]
            for entry in range(len(entries)):
                key += _MULTIPLIERS[entry] * image[corner + entries[entry]]
            slot = key >> np.uint64(64 - bits)
            while table[slot] != _EMPTY and keys[np.uint64(table[slot])] != key:
                slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
            if table[slot] == _EMPTY:
                table[slot], keys[count] = count, key
                for entry in range(len(entries)):
                    contents[count, entry] = image[corner + entries[entry]]
                count += 1
                if count == max_distinct:
                    return ids.reshape(batch, 1, rows, columns), contents
            image_ids[window] = table[slot]
    return ids.reshape(batch, 1, rows, columns), contents[:count]


@njit(cache=True)
def _offsets(
    planes: int, plane_stride: int, rows: int, columns: int, row_stride: int, column_stride: int
) -> np.ndarray:
    """Return the flat offset of every entry of a strided array [planes, rows, columns]."""
    offsets = np.empty(planes * rows * columns, np.uint64)
    for plane in range(planes):
        for row in range(rows):
            for column in range(columns):
                offset = plane * plane_stride + row * row_stride + column * column_stride
                offsets[(plane * rows + row) * columns + column] = offset
    return offsets


@njit_without_allocation(cache=True)
def _changed_windows(
    image: np.ndarray,
    previous: np.ndarray,
    kernel: int,
    width: int,
    corners: np.ndarray,
    scratch: np.ndarray,
    changed: np.ndarray,
) -> int:
    """Write to `changed` the windows in which two flat images differ, and return their number.

    Every pass is over whole planes, even where a stride needs only part of them, so that it vectorises.
    """
    differs, pooled, size = scratch[0], scratch[1], scratch.shape[1]
    for position in range(size):
        differs[position] = pooled[position] = 0
    for start in range(0, len(image), size):
        plane, previous_plane = image[start:], previous[start:]
        for position in range(size):
            differs[position] |= plane[position] != previous_plane[position]
    for row in range(kernel):
        below = differs[row * width :]
        for position in range(len(below)):
            pooled[position] |= below[position]
    for column in range(kernel):  # `differs` is part of the result, so it need not be cleared.
        to_the_right = pooled[column:]
        for position in range(len(to_the_right)):
            differs[position] |= to_the_right[position]
    count = np.uint64(0)
    for window in range(len(corners)):  # No branch here, since it could not be predicted.
        changed[count] = window
        count += differs[corners[window]]
    return int(count)
