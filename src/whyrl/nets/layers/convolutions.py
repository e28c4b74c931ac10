"""The layers that turn one stack of images into features, whole or by their distinct patches."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.nets.kernels.patch_layer import patch_layer
from whyrl.nets.kernels.patches import Window, block_side
from whyrl.nets.precision import autocast

_MOST_POSITIONS = 144


class PreprocessedPatches(NamedTuple):
    """`Patches`, with their blocks as the network is shown them."""

    blocks: Tensor  # [1, channels, distinct blocks, pixels in a block]
    sources: list[np.ndarray]


class Convolutions(nn.Module):
    def __init__(self, shape: tuple[int, ...], settings: Settings) -> None:
        super().__init__()
        (channels, height, width), plan = shape, _plan(shape, settings)
        self.layers, self._precision = nn.ModuleList(), settings.precision
        windows, is_padded = [], False
        while plan or height * width > _MOST_POSITIONS:  # Keep halving, or the dense layer would be huge.
            filters, kernel, stride, padding = plan.pop(0) if plan else (channels, 3, 2, 1)
            if kernel > min(height, width) + 2 * padding:
                raise InputError(
                    f"These convolutions do not fit an image of {shape[1]}x{shape[2]}: a kernel of {kernel} "
                    f"meets planes of {height}x{width}. Use smaller kernels or strides, or convolutions=none."
                )
            self.layers.append(nn.Conv2d(channels, filters, kernel, stride, padding))
            height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
            channels, is_padded = filters, is_padded or padding > 0
            windows.append(Window(kernel, stride))
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.windows = [] if is_padded else windows  # With none, it takes no patches.
        inputs, features = height * width * channels, settings.image_features
        # As small as torch starts its layers. From He's larger weights, Atari is learned far more slowly.
        self.weight = nn.Parameter(torch.empty(inputs, features).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(features))
        self.norm = nn.LayerNorm(features) if settings.layer_norm else nn.Identity()

    def forward(self, images: Tensor | PreprocessedPatches) -> Tensor:
        dense = (
            self._of_patches(images) if isinstance(images, PreprocessedPatches) else self._of_planes(images)
        )
        return self.norm(dense).relu()

    def _of_planes(self, planes: Tensor) -> Tensor:
        with autocast(self._precision, planes.device):
            for layer in self.layers:
                planes = layer(planes).relu_()
            cells = planes.permute(0, 2, 3, 1).flatten(1)  # as they lie in memory, which needs no copy
            return torch.addmm(self.bias, cells, self.weight).float()

    def _of_patches(self, patches: PreprocessedPatches) -> Tensor:
        cells, side = patches.blocks[0].permute(1, 2, 0).flatten(1), block_side(self.windows[0])
        layers = cast("list[Any]", self.layers)
        for depth, (layer, sources) in enumerate(zip(layers, patches.sources, strict=False)):
            filters, channels, kernel, _ = layer.weight.shape
            by_block = layer.weight.view(filters, channels, kernel // side, side, kernel // side, side)
            weight = by_block.permute(2, 4, 3, 5, 1, 0).reshape(len(sources), -1, filters)
            cells, side = patch_layer(cells, sources, weight, layer.bias, rectify=depth > 0), 1
        weight = self.weight.view(-1, cells.shape[1], len(self.bias))
        return patch_layer(cells, patches.sources[-1], weight, self.bias, rectify=True)


def _plan(shape: tuple[int, ...], settings: Settings) -> list[tuple[int, ...]]:
    """Each layer's filters, kernel, stride and padding."""
    if settings.convolutions:
        return [(*layer, 0) for layer in settings.convolutions]
    if min(shape[1:]) >= 36:  # the network of Mnih et al. 2015
        return [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
    return [(16, 4, 2, 1), (32, 3, 2, 1)] if min(shape[1:]) >= 16 else [(16, 3, 1, 1), (16, 3, 1, 1)]
