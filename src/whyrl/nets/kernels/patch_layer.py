"""A convolution or a dense layer over distinct patches.

Each pair of a tap and a distinct input is multiplied once, and inputs that are zero are skipped.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from whyrl.nets.kernels.simd import add, broadcast_wide, dot, load_wide, multiply_add, store, zeros

_WIDEST = 64  # outputs at a time; more would not fit the registers of most processors


class _Sparse(NamedTuple):
    starts: np.ndarray  # [rows + 1] into the other two
    channels: np.ndarray
    values: np.ndarray


class _Pairs(NamedTuple):
    starts: np.ndarray  # [taps + 1] into `inputs`
    inputs: np.ndarray  # the distinct ones that each tap meets
    places: np.ndarray  # [taps, outputs] where among those of its tap an output's input is


def patch_layer(
    inputs: Tensor, sources: np.ndarray, weight: Tensor, bias: Tensor, *, rectify: bool
) -> Tensor:
    """Output r is `bias` plus the sum over taps t of `inputs[sources[t, r]] @ weight[t]`.

    With `rectify`, the inputs pass a ReLU first. Without, they get no gradient.
    """
    return _PatchLayer.apply(inputs.contiguous(), weight.contiguous(), bias, sources, rectify)


class _PatchLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        kept: Any, inputs: Tensor, weight: Tensor, bias: Tensor, sources: np.ndarray, rectify: bool
    ) -> Tensor:
        kept.inputs = _Sparse(*_sparse(inputs.detach().numpy(), rectify))
        kept.pairs, kept.shape = _Pairs(*_pairs(sources, len(inputs))), inputs.shape if rectify else None
        kept.save_for_backward(weight)
        outputs = bias.repeat(sources.shape[1], 1)
        scratch = torch.empty_like(outputs)  # Torch aligns its memory for the widest loads.
        forward, _ = _kernels(math.gcd(len(bias), _WIDEST))
        forward(*kept.inputs, *kept.pairs, weight.detach().numpy(), scratch.numpy(), outputs.numpy())
        return outputs

    @staticmethod
    def backward(kept: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), slope = kept.saved_tensors, slope.contiguous()
        by_weight, by_input = torch.zeros_like(weight), torch.zeros(kept.shape or (0, 0))
        _, backward = _kernels(math.gcd(slope.shape[1], _WIDEST))
        arrays = (weight.detach(), torch.zeros_like(slope), slope, by_weight, by_input)
        backward(*kept.inputs, *kept.pairs, *(tensor.numpy() for tensor in arrays))
        return by_input if kept.shape else None, by_weight, slope.sum(0), None, None


@njit(cache=True)
def _sparse(rows: np.ndarray, rectify: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, count = np.zeros(len(rows) + 1, np.uint32), np.uint64(0)
    channels, values = np.empty(rows.size + 1, np.uint32), np.empty(rows.size + 1, np.float32)
    for row in range(len(rows)):
        for channel in range(rows.shape[1]):  # No branch here, since it could not be predicted.
            value = rows[row, channel]
            channels[count], values[count] = channel, value
            count += np.uint64(not value <= 0 if rectify else value != 0)  # A NaN has to get through.
        starts[row + 1] = count
    return starts, channels, values


@njit(cache=True)
def _pairs(sources: np.ndarray, distinct: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, inputs = np.zeros(len(sources) + 1, np.uint32), np.empty(sources.size + 1, np.uint32)
    places, last_at, count = np.empty_like(sources), np.full(distinct, -1, np.int32), 0
    for tap in range(len(sources)):
        start = count
        for output in range(sources.shape[1]):
            source = sources[tap, output]
            is_new = last_at[source] < start
            at = last_at[source] + is_new * (count - last_at[source])
            inputs[np.uint64(count)], last_at[source], places[tap, output] = source, at, at - start
            count += is_new
        starts[tap + 1] = count
    return starts, inputs, places


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The forward and the backward pass, compiled for `width` outputs at a time."""

    @njit(cache=True)
    def forward(
        starts: np.ndarray, channels: np.ndarray, values: np.ndarray,
        tap_starts: np.ndarray, inputs: np.ndarray, places: np.ndarray,
        weight: np.ndarray, products: np.ndarray, outputs: np.ndarray,
    ) -> None:  # fmt: skip
        taps, depth, size = weight.shape
        for first in range(0, size, width):
            for tap in range(taps):
                matrix = tap * depth * size + first
                for place, source in enumerate(inputs[tap_starts[tap] : tap_starts[tap + 1]]):
                    total = zeros(width)
                    for entry in range(starts[source], starts[source + 1]):
                        row = load_wide(weight, matrix + channels[entry] * size, width)
                        total = multiply_add(broadcast_wide(values, entry, width), row, total)
                    store(products, place * width, total)
                for output, place in enumerate(places[tap]):
                    at, product = output * size + first, load_wide(products, place * width, width)
                    store(outputs, at, add(load_wide(outputs, at, width), product))

    @njit(cache=True)
    def backward(
        starts: np.ndarray, channels: np.ndarray, values: np.ndarray,
        tap_starts: np.ndarray, inputs: np.ndarray, places: np.ndarray,
        weight: np.ndarray, sums: np.ndarray, slope: np.ndarray, by_weight: np.ndarray, by_input: np.ndarray,
    ) -> None:  # fmt: skip
        """`sums` begins as zeros, and is left so."""
        taps, depth, size = weight.shape
        for first in range(0, size, width):
            for tap in range(taps):
                matrix = tap * depth * size + first
                for output, place in enumerate(places[tap]):
                    at, own = place * width, load_wide(slope, output * size + first, width)
                    store(sums, at, add(load_wide(sums, at, width), own))
                for place, source in enumerate(inputs[tap_starts[tap] : tap_starts[tap + 1]]):
                    total = load_wide(sums, place * width, width)
                    store(sums, place * width, zeros(width))
                    for entry in range(starts[source], starts[source + 1]):
                        at, value = matrix + channels[entry] * size, broadcast_wide(values, entry, width)
                        store(by_weight, at, multiply_add(value, total, load_wide(by_weight, at, width)))
                        if len(by_input):
                            by_input[source, channels[entry]] += dot(load_wide(weight, at, width), total)

    return forward, backward
