"""A convolution or a dense layer over the distinct patches of a batch of images, with its backward pass.

A tap is one position of a kernel. Each pair of a tap and a distinct input is multiplied only once, and inputs
that are zero are skipped.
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

_MAX_WIDTH = 64  # outputs at a time; more would not fit the registers of most processors


class _Sparse(NamedTuple):
    """The nonzero inputs, in compressed sparse row form."""

    starts: np.ndarray  # [rows + 1] into the other two
    channels: np.ndarray
    values: np.ndarray


class _Pairs(NamedTuple):
    """The distinct pairs of a tap and an input."""

    starts: np.ndarray  # [taps + 1] into `inputs`
    inputs: np.ndarray  # the distinct inputs that each tap reads
    positions: np.ndarray  # [taps, outputs] the index of an output's input among those of its tap


def patch_layer(inputs: Tensor, sources: np.ndarray, weight: Tensor, bias: Tensor, *, relu: bool) -> Tensor:
    """Return the outputs. Row r is `bias` plus the sum over taps t of `inputs[sources[r, t]] @ weight[t]`.

    With `relu`, the inputs go through a ReLU first. Without it, they get no gradient.
    """
    return _PatchLayer.apply(inputs.contiguous(), weight.contiguous(), bias, sources, relu)


class _PatchLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, sources: np.ndarray, relu: bool
    ) -> Tensor:
        ctx.inputs = _Sparse(*_sparse(inputs.detach().numpy(), relu))
        ctx.pairs, ctx.shape = _Pairs(*_pairs(sources, len(inputs))), inputs.shape if relu else None
        ctx.save_for_backward(weight)
        outputs = bias.repeat(len(sources), 1)
        scratch = torch.empty_like(outputs)  # PyTorch aligns its memory for the widest loads.
        forward, _ = _kernels(math.gcd(len(bias), _MAX_WIDTH))
        forward(*ctx.inputs, *ctx.pairs, weight.detach().numpy(), scratch.numpy(), outputs.numpy())
        return outputs

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), output_gradient = ctx.saved_tensors, output_gradient.contiguous()
        weight_gradient, input_gradient = torch.empty_like(weight), torch.zeros(ctx.shape or (0, 0))
        _, backward = _kernels(math.gcd(output_gradient.shape[1], _MAX_WIDTH))
        scratch = torch.empty_like(output_gradient)
        arrays = (weight.detach(), scratch, output_gradient, weight_gradient, input_gradient)
        backward(*ctx.inputs, *ctx.pairs, *(tensor.numpy() for tensor in arrays))
        return input_gradient if ctx.shape else None, weight_gradient, output_gradient.sum(0), None, None


@njit(cache=True)
def _sparse(rows: np.ndarray, relu: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `_Sparse` for `rows`, after a ReLU if `relu` is set."""
    starts, count = np.zeros(len(rows) + 1, np.uint32), np.uint64(0)
    channels, values = np.empty(rows.size + 1, np.uint32), np.empty(rows.size + 1, np.float32)
    for row in range(len(rows)):
        for channel in range(rows.shape[1]):  # No branch here, since it could not be predicted.
            value = rows[row, channel]
            channels[count], values[count] = channel, value
            count += np.uint64(not value <= 0 if relu else value != 0)  # A NaN has to get through.
        starts[row + 1] = count
    return starts, channels, values


@njit(cache=True)
def _pairs(sources: np.ndarray, distinct: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `_Pairs` for `sources` [outputs, taps], whose values are below `distinct`."""
    outputs, taps = sources.shape
    starts, inputs = np.zeros(taps + 1, np.uint32), np.empty(sources.size + 1, np.uint32)
    positions, last_offset, count = np.empty((taps, outputs), np.uint32), np.full(distinct, -1, np.int32), 0
    for tap in range(taps):
        start = count
        for output in range(outputs):
            source = sources[output, tap]
            is_new = last_offset[source] < start
            # `count` if the pair is new, else its earlier offset: arithmetic avoids an unpredictable branch.
            offset = last_offset[source] + is_new * (count - last_offset[source])
            inputs[np.uint64(count)] = source
            last_offset[source], positions[tap, output] = offset, offset - start
            count += is_new
        starts[tap + 1] = count
    return starts, inputs, positions


@cache
def _kernels(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Return the forward and the backward kernel, compiled for `width` outputs at a time."""

    @njit(cache=True)
    def forward(
        starts: np.ndarray, channels: np.ndarray, values: np.ndarray,
        tap_starts: np.ndarray, inputs: np.ndarray, positions: np.ndarray,
        weight: np.ndarray, products: np.ndarray, outputs: np.ndarray,
    ) -> None:  # fmt: skip
        taps, depth, size = weight.shape
        for first in range(0, size, width):
            for tap in range(taps):
                matrix = tap * depth * size + first
                for position, source in enumerate(inputs[tap_starts[tap] : tap_starts[tap + 1]]):
                    total = zeros(width)
                    for entry in range(starts[source], starts[source + 1]):
                        row = load_wide(weight, matrix + channels[entry] * size, width)
                        total = multiply_add(broadcast_wide(values, entry, width), row, total)
                    store(products, position * width, total)
                for output, position in enumerate(positions[tap]):
                    offset, product = output * size + first, load_wide(products, position * width, width)
                    store(outputs, offset, add(load_wide(outputs, offset, width), product))

    @njit(cache=True)
    def backward(
        starts: np.ndarray, channels: np.ndarray, values: np.ndarray,
        tap_starts: np.ndarray, inputs: np.ndarray, positions: np.ndarray,
        weight: np.ndarray, sums: np.ndarray, output_gradient: np.ndarray,
        weight_gradient: np.ndarray, input_gradient: np.ndarray,
    ) -> None:  # fmt: skip
        """Write `weight_gradient`, and add to `input_gradient`. `sums` is scratch space."""
        taps, depth, size = weight.shape
        for first in range(0, size, width):
            for tap in range(taps):
                matrix = tap * depth * size + first
                for channel in range(depth):
                    store(weight_gradient, matrix + channel * size, zeros(width))
                for position in range(tap_starts[tap + 1] - tap_starts[tap]):
                    store(sums, position * width, zeros(width))
                for output, position in enumerate(positions[tap]):
                    offset = position * width
                    gradient = load_wide(output_gradient, output * size + first, width)
                    store(sums, offset, add(load_wide(sums, offset, width), gradient))
                for position, source in enumerate(inputs[tap_starts[tap] : tap_starts[tap + 1]]):
                    total = load_wide(sums, position * width, width)
                    for entry in range(starts[source], starts[source + 1]):
                        offset, value = matrix + channels[entry] * size, broadcast_wide(values, entry, width)
                        accumulated = load_wide(weight_gradient, offset, width)
                        store(weight_gradient, offset, multiply_add(value, total, accumulated))
                        if len(input_gradient):
                            row = load_wide(weight, offset, width)
                            input_gradient[source, channels[entry]] += dot(row, total)

    return forward, backward
