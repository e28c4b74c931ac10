"""The built-in CNN, which runs on whole images or on their distinct patches."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.config.network_settings import NetworkSettings
from whyrl.core.errors import InputError
from whyrl.nets.kernels.patch_layer import patch_layer
from whyrl.nets.kernels.patches import Window, block_side
from whyrl.nets.precision import autocast

_MAX_POSITIONS = 144  # height * width of the feature map that the dense layer reads


class PreprocessedPatches(NamedTuple):
    """The distinct `Patches` of a batch of images, with their pixels preprocessed for the network."""

    blocks: Tensor  # [distinct blocks, channels, side, side]
    sources: list[np.ndarray]


class Convolutions(nn.Module):
    """Convolutions with ReLUs, followed by one dense layer. `shape` is (channels, height, width)."""

    def __init__(self, shape: tuple[int, ...], settings: NetworkSettings) -> None:
        super().__init__()
        (channels, height, width), specs = shape, _layer_specs(shape, settings)
        self.layers, self._precision = nn.ModuleList(), settings.precision
        windows, is_padded = [], False
        while specs or height * width > _MAX_POSITIONS:  # Keep halving, or the dense layer would be huge.
            filters, kernel, stride, padding = specs.pop(0) if specs else (channels, 3, 2, 1)
            if kernel > min(height, width) + 2 * padding:
                raise InputError(
                    f"These convolutions do not fit an image of {shape[1]}x{shape[2]}: a kernel of {kernel} "
                    f"is larger than its input of {height}x{width}. "
                    "Use smaller kernels or strides, or convolutions=none."
                )
            self.layers.append(nn.Conv2d(channels, filters, kernel, stride, padding))
            height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
            channels, is_padded = filters, is_padded or padding > 0
            windows.append(Window(kernel, stride))
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.windows = [] if is_padded else windows  # Empty means that patches cannot be used.
        inputs, features = height * width * channels, settings.image_features
        # PyTorch's default initialisation. With He's larger weights, Atari is learned far more slowly.
        self.weight = nn.Parameter(torch.empty(inputs, features).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(features))
        self.norm = nn.LayerNorm(features) if settings.layer_norm else nn.Identity()

    def forward(self, images: Tensor | PreprocessedPatches) -> Tensor:
        """Return the features [batch, image_features]."""
        dense = (
            self._forward_patches(images)
            if isinstance(images, PreprocessedPatches)
            else self._forward_planes(images)
        )
        return self.norm(dense).relu()

    def _forward_planes(self, planes: Tensor) -> Tensor:
        with autocast(self._precision, planes.device):
            for layer in self.layers:
                planes = layer(planes).relu_()
            activations = planes.permute(0, 2, 3, 1).flatten(1)  # channels-last, so this needs no copy
            return torch.addmm(self.bias, activations, self.weight).float()

    def _forward_patches(self, patches: PreprocessedPatches) -> Tensor:
        activations, side = patches.blocks.flatten(1), block_side(self.windows[0])
        layers = cast("list[Any]", self.layers)
        for depth, (layer, sources) in enumerate(zip(layers, patches.sources, strict=False)):
            filters, channels, kernel, _ = layer.weight.shape
            blockwise = layer.weight.view(filters, channels, kernel // side, side, kernel // side, side)
            weight = blockwise.permute(2, 4, 1, 3, 5, 0).reshape(sources.shape[1], -1, filters)
            activations, side = patch_layer(activations, sources, weight, layer.bias, relu=depth > 0), 1
        weight = self.weight.view(-1, activations.shape[1], len(self.bias))
        return patch_layer(activations, patches.sources[-1], weight, self.bias, relu=True)


def _layer_specs(shape: tuple[int, ...], settings: NetworkSettings) -> list[tuple[int, ...]]:
    """Return each layer's filters, kernel size, stride and padding."""
    if settings.convolutions:
        return [(*layer, 0) for layer in settings.convolutions]
    if min(shape[1:]) >= 36:  # the network of Mnih et al. 2015
        return [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
    return [(16, 4, 2, 1), (32, 3, 2, 1)] if min(shape[1:]) >= 16 else [(16, 3, 1, 1), (16, 3, 1, 1)]
