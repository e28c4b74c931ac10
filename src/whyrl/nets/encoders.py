"""What turns images, or anything at all, into features: a convolutional network, or the user's module.

An encoder's input is one float tensor, or a dict of them when an observation has several parts.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from whyrl.core import user_code
from whyrl.core.errors import InputError, brief, one_line
from whyrl.core.settings import Settings
from whyrl.nets.precision import computing_in

Shape = tuple[int, ...]
VECTOR = "vector"

_MOST_POSITIONS = 144


class ImageEncoder(nn.Module):
    """Features of each image, then the vector as it is."""

    def __init__(self, shapes: dict[str, Shape], settings: Settings) -> None:
        super().__init__()
        self.images = nn.ModuleList(
            _convolutions(shape, settings) for shape in shapes.values() if len(shape) == 3
        )
        self._precision = settings.precision

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        parts = [inputs] if isinstance(inputs, Tensor) else list(inputs.values())
        with computing_in(self._precision, parts[0].device):
            features = [network(part).float() for network, part in zip(self.images, parts, strict=False)]
        return torch.cat(features + parts[len(features) :], 1) if len(parts) > 1 else features[0]


class _Cells(nn.Module):
    """Flattens planes in the order that they lie in memory, which needs no copy."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.permute(0, 2, 3, 1).flatten(1)


def _convolutions(shape: Shape, settings: Settings) -> nn.Sequential:
    channels, height, width = shape
    if settings.convolutions:
        plan = [(*layer, 0) for layer in settings.convolutions]
    elif min(height, width) >= 36:  # the network of Mnih et al. 2015
        plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
    elif min(height, width) >= 16:
        plan = [(16, 4, 2, 1), (32, 3, 2, 1)]
    else:
        plan = [(16, 3, 1, 1), (16, 3, 1, 1)]
    layers: list[nn.Module] = []
    while plan or height * width > _MOST_POSITIONS:  # Keep halving, or the dense layer would be huge.
        filters, kernel, stride, padding = plan.pop(0) if plan else (channels, 3, 2, 1)
        if kernel > min(height, width) + 2 * padding:
            raise InputError(
                f"These convolutions do not fit an image of {shape[1]}x{shape[2]}: a kernel of {kernel} "
                f"meets planes of {height}x{width}. Use smaller kernels or strides, or convolutions=none."
            )
        layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU(inplace=True)]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = filters
    layers += [_Cells(), nn.Linear(channels * height * width, settings.image_features)]
    layers += [nn.LayerNorm(settings.image_features)] * settings.layer_norm
    network = nn.Sequential(*layers, nn.ReLU(inplace=True))
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def user_encoder(name: str, args: dict[str, Any], shapes: dict[str, Shape]) -> nn.Module:
    """Called as `Encoder(input_shape, **args)`, or without the shape if it has no place for one."""
    code = user_code.resolve(name)
    input_shape = one_or_all(shapes)
    try:
        try:
            inspect.signature(code).bind(input_shape, **args)
            # nn.Module's own signature takes anything, and its body nothing.
            wants_shape = getattr(code, "__init__", None) is not nn.Module.__init__
        except TypeError:
            wants_shape = False
        encoder = code(input_shape, **args) if wants_shape else code(**args)
    except Exception as error:
        raise InputError(
            f"Could not build the encoder {name}. {one_line(error)}. "
            f"It is called as Encoder(input_shape, **encoder_args), here with input_shape={input_shape}."
        ) from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"The encoder {name} should be a torch.nn.Module, not {brief(encoder)}.")
    return encoder.float()


def feature_count(encoder: nn.Module, shapes: dict[str, Shape]) -> int:
    """Tries the encoder out, which also gives lazy layers their size."""
    inputs = one_or_all({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
    contract = (
        f"The encoder should turn a batch of inputs of shape {one_or_all(shapes)} into [batch, features]"
    )
    try:
        with torch.no_grad():
            features = encoder.eval()(inputs)
    except Exception as error:
        raise InputError(f"{contract}. {one_line(error)}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(f"{contract}, but for a batch of 2 it gave {found}.")
    return features.shape[1]


def one_or_all(parts: dict[str, Any]) -> Any:
    return next(iter(parts.values())) if len(parts) == 1 else parts
