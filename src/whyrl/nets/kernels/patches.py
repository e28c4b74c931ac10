"""Finds the patches that a batch of drawn images repeats, so that a convolution need work out each only once.

Images are cut into blocks, and equal blocks get one number. Equal windows of those numbers get one number
in turn, and so on up through the layers. Equality is that of a 64-bit hash.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

# Of a batch's blocks. With more of them distinct, as in photographs, plain convolutions are the faster.
_MOST_DISTINCT = 0.13
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=1024, dtype=np.uint64) * 2 + 1
_EMPTY = -1


class Window(NamedTuple):
    kernel: int
    stride: int


class Patches(NamedTuple):
    blocks: np.ndarray  # [channels, distinct blocks, pixels in a block]
    sources: list[np.ndarray]
    """For each layer, [taps, distinct outputs]: which of the layer below's distinct outputs a tap meets.
    The last is for a dense layer, whose taps are the places in a plane and whose outputs are the images."""


def block_side(first: Window) -> int:
    return math.gcd(*first)


def find_patches(pixels: np.ndarray, windows: Sequence[Window]) -> Patches | None:
    """For bytes [batch, channels, height, width] and convolutions without padding. None if too few repeat."""
    if max(window.kernel for window in windows) ** 2 > len(_MULTIPLIERS):
        return None
    pixels, side = np.require(pixels, requirements=["C", "W"]), block_side(windows[0])
    batch, _, height, width = pixels.shape
    most = int(_MOST_DISTINCT * batch * (height // side) * (width // side))
    numbers, corners = _number_windows(_merge_channels(pixels), side, side, most)
    if not 0 < len(corners) <= most:
        return None
    blocks, sources = _cut_blocks(pixels, corners, side), []
    for kernel, stride in [(size // side for size in windows[0]), *windows[1:]]:
        above, corners = _number_windows(numbers, kernel, stride, numbers.size)
        sources.append(_cut_windows(numbers, corners, kernel))
        numbers = above
    return Patches(blocks, [*sources, np.ascontiguousarray(numbers.reshape(batch, -1).T)])


@njit(cache=True)
def _merge_channels(pixels: np.ndarray) -> np.ndarray:
    batch, channels, height, width = pixels.shape
    merged, planes = np.zeros((batch, height * width), np.uint32), pixels.reshape(batch, channels, -1)
    for image in range(batch):
        total = merged[image]
        for channel in range(channels):
            plane = planes[image, channel]
            for at in range(len(plane)):
                total[at] = total[at] * np.uint32(257) + plane[at]
    return merged.reshape(batch, height, width)


@njit(cache=True)
def _number_windows(grid: np.ndarray, kernel: int, stride: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's number, and where in the flat `grid` each number first has its corner.

    It gives up after more than `most` distinct windows.
    """
    batch, height, width = grid.shape
    down, across = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    numbers, cells = np.empty((batch, down * across), np.uint32), grid.reshape(batch, -1)
    corner_of = (np.arange(down).reshape(-1, 1) * width + np.arange(across)).ravel().astype(np.uint64)
    corner_of *= np.uint64(stride)
    most = min(most, numbers.size) + 1
    bits = int(np.log2(most)) + 2
    table, known, corners = (
        np.full(1 << bits, _EMPTY, np.int32),
        np.empty(most, np.uint64),
        np.empty(most, np.int64),
    )
    keys, keys_before, count = np.empty(down * across, np.uint64), np.empty(down * across, np.uint64), 0
    for image in range(batch):
        keys, keys_before = keys_before, keys
        keys[:] = 0
        for tap in range(kernel * kernel):
            shifted, multiplier = cells[image, tap // kernel * width + tap % kernel :], _MULTIPLIERS[tap]
            for place in range(len(keys)):
                keys[place] += multiplier * shifted[corner_of[place]]
        for place, key in enumerate(keys):
            if image and key == keys_before[place]:
                numbers[image, place] = numbers[image - 1, place]
                continue
            slot = np.int64(key >> np.uint64(64 - bits))
            while table[slot] != _EMPTY and known[table[slot]] != key:
                slot = (slot + 1) & (len(table) - 1)
            if table[slot] == _EMPTY:
                table[slot], known[count] = count, key
                corners[count] = image * height * width + np.int64(corner_of[place])
                count += 1
                if count == most:
                    return numbers.reshape(batch, down, across), corners
            numbers[image, place] = table[slot]
    return numbers.reshape(batch, down, across), corners[:count]


@njit(cache=True)
def _cut_blocks(pixels: np.ndarray, corners: np.ndarray, side: int) -> np.ndarray:
    _, channels, height, width = pixels.shape
    blocks, flat = np.empty((channels, len(corners), side * side), np.uint8), pixels.ravel()
    starts = (corners + corners // (height * width) * (channels - 1) * height * width).astype(np.uint64)
    offsets = (np.arange(side).reshape(-1, 1) * width + np.arange(side)).ravel().astype(np.uint64)
    for channel in range(channels):
        planes = flat[channel * height * width :]
        for number, start in enumerate(starts):
            for at, offset in enumerate(offsets):
                blocks[channel, number, at] = planes[start + offset]
    return blocks


@njit(cache=True)
def _cut_windows(grid: np.ndarray, corners: np.ndarray, kernel: int) -> np.ndarray:
    windows, flat = np.empty((kernel * kernel, len(corners)), np.uint32), grid.ravel()
    for tap in range(kernel * kernel):
        shifted = flat[tap // kernel * grid.shape[2] + tap % kernel :]
        for number, corner in enumerate(corners):
            windows[tap, number] = shifted[np.uint64(corner)]
    return windows
