"""A matrix product whose tiles of partial sums stay in SIMD registers.

Each entry is summed in the order of its terms, whatever the tile, so tiling does not affect rounding.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.simd import WIDTH, broadcast, broadcast_wide, load, load_wide, multiply_add, store

_MATRIX = "float32[:, ::1]"
_WIDE = 2 * WIDTH
_TERMS_PER_BLOCK = 64  # A block of a transposed matrix then stays in the L1 cache.


@njit(cache=True, inline="always")
def _add_wide_tiles(
    left: np.ndarray, row_stride: int, column_stride: int, right: np.ndarray, terms: range, total: np.ndarray
) -> None:
    """Add to every column that lies in a whole tile of 6 rows (summed in `a` to `f`) by `_WIDE` columns."""
    last, width = len(total) - 1, total.shape[1]
    for r0 in range(0, len(total), 6):
        # Spare rows repeat the last.
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
        for column in range(0, width - _WIDE + 1, _WIDE):
            a, b = load_wide(total, r0 * width + column, _WIDE), load_wide(total, r1 * width + column, _WIDE)
            c, d = load_wide(total, r2 * width + column, _WIDE), load_wide(total, r3 * width + column, _WIDE)
            e, f = load_wide(total, r4 * width + column, _WIDE), load_wide(total, r5 * width + column, _WIDE)
            for term in terms:
                lanes, position = load_wide(right, term * width + column, _WIDE), term * column_stride
                a = multiply_add(lanes, broadcast_wide(left, r0 * row_stride + position, _WIDE), a)
                b = multiply_add(lanes, broadcast_wide(left, r1 * row_stride + position, _WIDE), b)
                c = multiply_add(lanes, broadcast_wide(left, r2 * row_stride + position, _WIDE), c)
                d = multiply_add(lanes, broadcast_wide(left, r3 * row_stride + position, _WIDE), d)
                e = multiply_add(lanes, broadcast_wide(left, r4 * row_stride + position, _WIDE), e)
                f = multiply_add(lanes, broadcast_wide(left, r5 * row_stride + position, _WIDE), f)
            store(total, r0 * width + column, a)
            store(total, r1 * width + column, b)
            store(total, r2 * width + column, c)
            store(total, r3 * width + column, d)
            store(total, r4 * width + column, e)
            store(total, r5 * width + column, f)


@njit(cache=True, inline="always")
def _add_last_tiles(
    left: np.ndarray, row_stride: int, column_stride: int, right: np.ndarray, terms: range, total: np.ndarray
) -> None:
    """Add to the last WIDTH columns, in tiles of 8 rows (summed in `a` to `h`)."""
    last, width = len(total) - 1, total.shape[1]
    column = width - WIDTH
    for r0 in range(0, len(total), 8):
        r1, r2, r3, r4 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last)
        r5, r6, r7 = min(r0 + 5, last), min(r0 + 6, last), min(r0 + 7, last)
        a, b = load(total, r0 * width + column), load(total, r1 * width + column)
        c, d = load(total, r2 * width + column), load(total, r3 * width + column)
        e, f = load(total, r4 * width + column), load(total, r5 * width + column)
        g, h = load(total, r6 * width + column), load(total, r7 * width + column)
        for term in terms:
            lanes, position = load(right, term * width + column), term * column_stride
            a = multiply_add(lanes, broadcast(left, r0 * row_stride + position), a)
            b = multiply_add(lanes, broadcast(left, r1 * row_stride + position), b)
            c = multiply_add(lanes, broadcast(left, r2 * row_stride + position), c)
            d = multiply_add(lanes, broadcast(left, r3 * row_stride + position), d)
            e = multiply_add(lanes, broadcast(left, r4 * row_stride + position), e)
            f = multiply_add(lanes, broadcast(left, r5 * row_stride + position), f)
            g = multiply_add(lanes, broadcast(left, r6 * row_stride + position), g)
            h = multiply_add(lanes, broadcast(left, r7 * row_stride + position), h)
        store(total, r0 * width + column, a)
        store(total, r1 * width + column, b)
        store(total, r2 * width + column, c)
        store(total, r3 * width + column, d)
        store(total, r4 * width + column, e)
        store(total, r5 * width + column, f)
        store(total, r6 * width + column, g)
        store(total, r7 * width + column, h)


@njit(f"void({_MATRIX}, int64, int64, {_MATRIX}, int64, {_MATRIX})", cache=True)
def add_product(
    left: np.ndarray, row_stride: int, column_stride: int, right: np.ndarray, terms: int, total: np.ndarray
) -> None:
    """Add `left @ right[:terms]` to `total`, whose width is a multiple of WIDTH.

    The strides of `left` are given, so that it can be read transposed.
    """
    block_size = terms if column_stride == 1 else _TERMS_PER_BLOCK
    for start in range(0, terms, max(1, block_size)):
        block = range(start, min(start + block_size, terms))
        _add_wide_tiles(left, row_stride, column_stride, right, block, total)
        if total.shape[1] % _WIDE:
            _add_last_tiles(left, row_stride, column_stride, right, block, total)
