"""Finding the repeated patches in a batch of rendered images, so that a convolution computes each only once.

Images are cut into square blocks, and equal blocks get the same id. Equal windows of those ids get the same
id in turn, and so on through the layers. Two patches count as equal if their 64-bit hashes are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

# If more of a batch's blocks are distinct, as in photographs, plain convolutions are faster.
_MAX_DISTINCT_SHARE = 0.13
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=1024, dtype=np.uint64) * 2 + 1
_EMPTY = -1


class Window(NamedTuple):
    """The kernel size and the stride of a convolution."""

    kernel: int
    stride: int


class Patches(NamedTuple):
    """The distinct blocks of a batch of images, and the inputs of each layer's distinct outputs."""

    blocks: np.ndarray  # [channels, distinct blocks, pixels in a block]
    sources: list[np.ndarray]
    """For each layer, [taps, distinct outputs]: the distinct input that each tap (kernel position) reads.
    The last is for the dense layer, whose taps are a feature map's positions and whose outputs are images."""


def block_side(first: Window) -> int:
    """Return the side of the largest square blocks that tile every window of the first convolution."""
    return math.gcd(*first)


def find_patches(pixels: np.ndarray, windows: Sequence[Window]) -> Patches | None:
    """Return the distinct patches of a batch of images, or None if too few of them repeat.

    `pixels` is uint8 [batch, channels, height, width]. `windows` describes convolutions without padding.
    """
    if max(window.kernel for window in windows) ** 2 > len(_MULTIPLIERS):
        return None
    pixels, side = np.require(pixels, requirements=["C", "W"]), block_side(windows[0])
    batch, _, height, width = pixels.shape
    max_distinct = int(_MAX_DISTINCT_SHARE * batch * (height // side) * (width // side))
    ids, corners = _identify_windows(_merge_channels(pixels), side, side, max_distinct)
    if not 0 < len(corners) <= max_distinct:
        return None
    blocks, sources = _cut_blocks(pixels, corners, side), []
    first_in_blocks = Window(windows[0].kernel // side, windows[0].stride // side)
    for kernel, stride in [first_in_blocks, *windows[1:]]:
        next_ids, corners = _identify_windows(ids, kernel, stride, ids.size)
        sources.append(_cut_windows(ids, corners, kernel))
        ids = next_ids
    return Patches(blocks, [*sources, np.ascontiguousarray(ids.reshape(batch, -1).T)])


@njit(cache=True)
def _merge_channels(pixels: np.ndarray) -> np.ndarray:
    """Return a hash [batch, height, width] of each pixel's channels."""
    batch, channels, height, width = pixels.shape
    merged, planes = np.zeros((batch, height * width), np.uint32), pixels.reshape(batch, channels, -1)
    for image in range(batch):
        total = merged[image]
        for channel in range(channels):
            plane = planes[image, channel]
            for position in range(len(plane)):
                total[position] = total[position] * np.uint32(257) + plane[position]
    return merged.reshape(batch, height, width)


@njit(cache=True)
def _identify_windows(
    grid: np.ndarray, kernel: int, stride: int, max_distinct: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the id of each window, and the flat index in `grid` of each id's first top-left corner.

    It stops early once there are more than `max_distinct` distinct windows.
    """
    batch, height, width = grid.shape
    out_height, out_width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    ids, flat_grid = np.empty((batch, out_height * out_width), np.uint32), grid.reshape(batch, -1)
    corner_offsets = (
        (np.arange(out_height).reshape(-1, 1) * width + np.arange(out_width)).ravel().astype(np.uint64)
    )
    corner_offsets *= np.uint64(stride)
    max_distinct = min(max_distinct, ids.size) + 1
    bits = int(np.log2(max_distinct)) + 2
    table = np.full(1 << bits, _EMPTY, np.int32)  # a hash table of ids, with linear probing
    known_keys, corners = np.empty(max_distinct, np.uint64), np.empty(max_distinct, np.int64)
    keys, previous_keys = np.empty(len(corner_offsets), np.uint64), np.empty(len(corner_offsets), np.uint64)
    count = 0
    for image in range(batch):
        keys, previous_keys = previous_keys, keys
        keys[:] = 0
        for tap in range(kernel * kernel):
            shifted, multiplier = flat_grid[image, tap // kernel * width + tap % kernel :], _MULTIPLIERS[tap]
            for window in range(len(keys)):
                keys[window] += multiplier * shifted[corner_offsets[window]]
        for window, key in enumerate(keys):
            if image and key == previous_keys[window]:
                ids[image, window] = ids[image - 1, window]
                continue
            slot = np.int64(key >> np.uint64(64 - bits))
            while table[slot] != _EMPTY and known_keys[table[slot]] != key:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] == _EMPTY:
                table[slot], known_keys[count] = count, key
                corners[count] = image * height * width + np.int64(corner_offsets[window])
                count += 1
                if count == max_distinct:
                    return ids.reshape(batch, out_height, out_width), corners
            ids[image, window] = table[slot]
    return ids.reshape(batch, out_height, out_width), corners[:count]


@njit(cache=True)
def _cut_blocks(pixels: np.ndarray, corners: np.ndarray, side: int) -> np.ndarray:
    """Return the pixels [channels, blocks, side * side] of the blocks with the given corners."""
    _, channels, height, width = pixels.shape
    blocks, flat = np.empty((channels, len(corners), side * side), np.uint8), pixels.ravel()
    starts = (corners + corners // (height * width) * (channels - 1) * height * width).astype(np.uint64)
    offsets = (np.arange(side).reshape(-1, 1) * width + np.arange(side)).ravel().astype(np.uint64)
    for channel in range(channels):
        planes = flat[channel * height * width :]
        for index, start in enumerate(starts):
            for position, offset in enumerate(offsets):
                blocks[channel, index, position] = planes[start + offset]
    return blocks


@njit(cache=True)
def _cut_windows(grid: np.ndarray, corners: np.ndarray, kernel: int) -> np.ndarray:
    """Return the ids [taps, windows] inside the windows with the given corners."""
    windows, flat = np.empty((kernel * kernel, len(corners)), np.uint32), grid.ravel()
    for tap in range(kernel * kernel):
        shifted = flat[tap // kernel * grid.shape[2] + tap % kernel :]
        for index, corner in enumerate(corners):
            windows[tap, index] = shifted[np.uint64(corner)]
    return windows
