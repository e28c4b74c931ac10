"""A matrix product whose tiles of partial sums stay in SIMD registers.

Each entry is summed in the order of its terms, whatever the tile, so tiling does not affect rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.nets.kernels.simd import WIDTH, broadcast_wide, load_wide, multiply_add, store
from whyrl.system.jit import cpu_has, njit_without_allocation

_WIDE = 32 if cpu_has("avx512f") else 16  # two registers, so that a tile has 12 independent sums


class Product(NamedTuple):
    """The shape of `total = start + left @ right`, whose matrices are flat arrays."""

    rows: int  # of `total`
    width: int  # of `total`, `start` and `right`: a multiple of WIDTH
    terms: int  # the rows of `right`
    row_stride: int  # of `left`, so that it can be read transposed
    column_stride: int
    start_stride: int  # 0 repeats one row of `start`, such as a bias


def _tiled_product(lanes: int) -> Callable[..., None]:
    """Return a kernel for the product's columns `first` to `end`, in tiles of 6 rows by `lanes` columns."""

    @njit_without_allocation(inline="always")
    def kernel(
        shape: Product, first: int, end: int,
        start: np.ndarray, left: np.ndarray, right: np.ndarray, total: np.ndarray,
    ) -> None:  # fmt: skip
        rows, width, terms, row_stride, column_stride, stride = shape
        for r0 in range(0, rows, 6):
            # Spare rows repeat the last.
            r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
            r4, r5 = min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
            for column in range(first, end, lanes):
                a = load_wide(start, r0 * stride + column, lanes)
                b = load_wide(start, r1 * stride + column, lanes)
                c = load_wide(start, r2 * stride + column, lanes)
                d = load_wide(start, r3 * stride + column, lanes)
                e = load_wide(start, r4 * stride + column, lanes)
                f = load_wide(start, r5 * stride + column, lanes)
                for term in range(terms):
                    row, position = load_wide(right, term * width + column, lanes), term * column_stride
                    a = multiply_add(row, broadcast_wide(left, r0 * row_stride + position, lanes), a)
                    b = multiply_add(row, broadcast_wide(left, r1 * row_stride + position, lanes), b)
                    c = multiply_add(row, broadcast_wide(left, r2 * row_stride + position, lanes), c)
                    d = multiply_add(row, broadcast_wide(left, r3 * row_stride + position, lanes), d)
                    e = multiply_add(row, broadcast_wide(left, r4 * row_stride + position, lanes), e)
                    f = multiply_add(row, broadcast_wide(left, r5 * row_stride + position, lanes), f)
                store(total, r0 * width + column, a)
                store(total, r1 * width + column, b)
                store(total, r2 * width + column, c)
                store(total, r3 * width + column, d)
                store(total, r4 * width + column, e)
                store(total, r5 * width + column, f)

    return kernel


_wide_tiles, _narrow_tiles = _tiled_product(_WIDE), _tiled_product(WIDTH)


@njit_without_allocation(cache=True)
def multiply(
    shape: Product, start: np.ndarray, left: np.ndarray, right: np.ndarray, total: np.ndarray
) -> None:
    """Write `start + left @ right` to `total`, which may be `start` itself."""
    middle = shape.width - shape.width % _WIDE
    _wide_tiles(shape, 0, middle, start, left, right, total)
    _narrow_tiles(shape, middle, shape.width, start, left, right, total)
