"""What turns images, or anything at all, into features: a convolutional network, or the user's module.

An encoder's input is one float tensor, or a dict of them when an observation has several parts.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from whyrl.config import user_code
from whyrl.config.constructor_args import coerce_arguments
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, describe_exception, short_repr
from whyrl.nets.layers.convolutions import Convolutions

Shape = tuple[int, ...]
VECTOR = "vector"


class ImageEncoder(nn.Module):
    """Features of each image, then the vector as it is."""

    def __init__(self, shapes: dict[str, Shape], settings: Settings) -> None:
        super().__init__()
        networks = [Convolutions(shape, settings) for shape in shapes.values() if len(shape) == 3]
        self.images, self.windows = nn.ModuleList(networks), [network.windows for network in networks]

    def forward(self, inputs: Any) -> Tensor:
        parts = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
        features = [network(part) for network, part in zip(self.images, parts, strict=False)]
        return torch.cat(features + parts[len(features) :], 1) if len(parts) > 1 else features[0]


def build_user_encoder(name: str, args: dict[str, Any], shapes: dict[str, Shape]) -> nn.Module:
    """Called as `Encoder(input_shape, **args)`, or without the shape if it has no place for one."""
    code = user_code.resolve(name)
    input_shape, args = unwrap_single(shapes), coerce_arguments(code, args)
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
            f"Could not build the encoder {name}. {describe_exception(error)}. "
            f"It is called as Encoder(input_shape, **encoder_args), here with input_shape={input_shape}."
        ) from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"The encoder {name} should be a torch.nn.Module, not {short_repr(encoder)}.")
    return encoder.float()


def feature_count(encoder: nn.Module, shapes: dict[str, Shape]) -> int:
    """Tries the encoder out, which also gives lazy layers their size."""
    inputs = unwrap_single({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
    contract = (
        f"The encoder should turn a batch of inputs of shape {unwrap_single(shapes)} into [batch, features]"
    )
    try:
        with torch.no_grad():
            features = encoder.eval()(inputs)
    except Exception as error:
        raise InputError(f"{contract}. {describe_exception(error)}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(f"{contract}, but for a batch of 2 it gave {found}.")
    return features.shape[1]


def unwrap_single(parts: dict[str, Any]) -> Any:
    return next(iter(parts.values())) if len(parts) == 1 else parts
