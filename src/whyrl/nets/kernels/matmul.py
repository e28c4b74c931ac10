"""A matrix product whose tiles of partial sums stay in SIMD registers.

Each entry is summed in the order of its terms, whatever the tile, so tiling does not affect rounding.
"""

from typing import NamedTuple

import numpy as np

from whyrl.nets.kernels.simd import WIDTH, broadcast, broadcast_wide, load, load_wide, multiply_add, store
from whyrl.system.jit import njit_without_allocation

_WIDE = 2 * WIDTH


class Product(NamedTuple):
    """The shape of `total = start + left @ right`, whose matrices are flat arrays."""

    rows: int  # of `total`
    width: int  # of `total`, `start` and `right`: a multiple of WIDTH
    terms: int  # the rows of `right`
    row_stride: int  # of `left`, so that it can be read transposed
    column_stride: int
    start_stride: int  # 0 repeats one row of `start`, such as a bias


@njit_without_allocation(cache=True)
def multiply(
    shape: Product, start: np.ndarray, left: np.ndarray, right: np.ndarray, total: np.ndarray
) -> None:
    """Write `start + left @ right` to `total`, which may be `start` itself.

    A tile is 6 rows (summed in `a` to `f`) by `_WIDE` columns, or by WIDTH for any last ones.
    """
    rows, width, terms, row_stride, column_stride, stride = shape
    for r0 in range(0, rows, 6):
        # Spare rows repeat the last.
        r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
        r4, r5 = min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
        for column in range(0, width - _WIDE + 1, _WIDE):
            a, b = (
                load_wide(start, r0 * stride + column, _WIDE),
                load_wide(start, r1 * stride + column, _WIDE),
            )
            c, d = (
                load_wide(start, r2 * stride + column, _WIDE),
                load_wide(start, r3 * stride + column, _WIDE),
            )
            e, f = (
                load_wide(start, r4 * stride + column, _WIDE),
                load_wide(start, r5 * stride + column, _WIDE),
            )
            for term in range(terms):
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
        if width % _WIDE:
            column = width - WIDTH
            u, v = load(start, r0 * stride + column), load(start, r1 * stride + column)
            w, x = load(start, r2 * stride + column), load(start, r3 * stride + column)
            y, z = load(start, r4 * stride + column), load(start, r5 * stride + column)
            for term in range(terms):
                last_lanes, position = load(right, term * width + column), term * column_stride
                u = multiply_add(last_lanes, broadcast(left, r0 * row_stride + position), u)
                v = multiply_add(last_lanes, broadcast(left, r1 * row_stride + position), v)
                w = multiply_add(last_lanes, broadcast(left, r2 * row_stride + position), w)
                x = multiply_add(last_lanes, broadcast(left, r3 * row_stride + position), x)
                y = multiply_add(last_lanes, broadcast(left, r4 * row_stride + position), y)
                z = multiply_add(last_lanes, broadcast(left, r5 * row_stride + position), z)
            store(total, r0 * width + column, u)
            store(total, r1 * width + column, v)
            store(total, r2 * width + column, w)
            store(total, r3 * width + column, x)
            store(total, r4 * width + column, y)
            store(total, r5 * width + column, z)
