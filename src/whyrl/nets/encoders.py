"""Encoders, which turn observations into features: the built-in CNN, or the user's own module.

An encoder's input is one float tensor, or a dict of them when an observation has several parts.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from whyrl.config import user_code
from whyrl.config.constructor_args import coerce_arguments
from whyrl.config.network_settings import NetworkSettings
from whyrl.core.errors import InputError, describe_exception, short_repr
from whyrl.nets.layers.convolutions import Convolutions

Shape = tuple[int, ...]
VECTOR = "vector"  # the name of the input that holds all of an observation but its images


class ImageEncoder(nn.Module):
    """A CNN for each image. Their features are concatenated with the vector part of the observation."""

    def __init__(self, shapes: dict[str, Shape], settings: NetworkSettings) -> None:
        super().__init__()
        networks = [Convolutions(shape, settings) for shape in shapes.values() if len(shape) == 3]
        self.images, self.windows = nn.ModuleList(networks), [network.windows for network in networks]

    def forward(self, inputs: Any) -> Tensor:
        """Return the features [batch, features]."""
        parts = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
        features = [network(part) for network, part in zip(self.images, parts, strict=False)]
        return torch.cat(features + parts[len(features) :], 1) if len(parts) > 1 else features[0]


def build_user_encoder(name: str, args: dict[str, Any], shapes: dict[str, Shape]) -> nn.Module:
    """Return the user's encoder: `Encoder(input_shape, **args)`, or `Encoder(**args)` if it takes none."""
    encoder_class = user_code.resolve(name)
    input_shape, args = unwrap_single(shapes), coerce_arguments(encoder_class, args)
    try:
        try:
            inspect.signature(encoder_class).bind(input_shape, **args)
            # nn.Module's own __init__ has a signature that accepts any argument, but then refuses it.
            takes_shape = getattr(encoder_class, "__init__", None) is not nn.Module.__init__
        except TypeError:
            takes_shape = False
        encoder = encoder_class(input_shape, **args) if takes_shape else encoder_class(**args)
    except Exception as error:
        raise InputError(
            f"Could not build the encoder {name}. {describe_exception(error)}. "
            f"It is called as Encoder(input_shape, **encoder_args), here with input_shape={input_shape}."
        ) from error
    if not isinstance(encoder, nn.Module):
        raise InputError(f"The encoder {name} should be a torch.nn.Module, not {short_repr(encoder)}.")
    return encoder.float()


def feature_count(encoder: nn.Module, shapes: dict[str, Shape]) -> int:
    """Return the width of an encoder's output, from a trial pass that also initialises lazy layers."""
    inputs = unwrap_single({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
    expectation = (
        f"The encoder should turn a batch of inputs of shape {unwrap_single(shapes)} into [batch, features]"
    )
    try:
        with torch.no_grad():
            features = encoder.eval()(inputs)
    except Exception as error:
        raise InputError(f"{expectation}. {describe_exception(error)}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        actual = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(f"{expectation}, but for a batch of 2 it gave {actual}.")
    return features.shape[1]


def unwrap_single(parts: dict[str, Any]) -> Any:
    """Return the only value of a dict that has one, and otherwise the dict."""
    return next(iter(parts.values())) if len(parts) == 1 else parts
