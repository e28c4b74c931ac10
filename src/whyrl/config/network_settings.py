"""The settings of an agent's neural network."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from whyrl.config import user_code
from whyrl.config.base import Requirement, SettingsModel
from whyrl.config.types import Int, split_commas, tuples_to_lists
from whyrl.core.spaces.env_spaces import Spaces

_Size = Annotated[Int, Field(ge=1, le=4096)]


class NetworkSettings(SettingsModel):
    """The network's architecture, its input normalization, and the device that it runs on."""

    normalize_observations: bool = Field(
        default=True, description="Standardize Box observations by their running mean and std."
    )
    hidden: tuple[_Size, ...] = Field(
        default=(64, 64), max_length=16, description="Sizes of the hidden layers."
    )
    activation: Literal["tanh", "relu"] = Field(
        default="tanh", description="Activation function of the hidden layers."
    )
    convolutions: tuple[tuple[_Size, _Size, _Size], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=16,
        description="[filters, kernel size, stride] of each convolution. Unset: chosen from the image size.",
    )
    image_features: _Size = Field(default=256, description="Size of the linear layer after the convolutions.")
    layer_norm: bool = Field(default=False, description="Apply LayerNorm to the image features.")
    frame_differences: bool = Field(
        default=False, description="Give the network the last frame and the differences of stacked frames."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        default="auto",
        description="Precision of convolutions in training. auto times both, and the run records its choice.",
    )
    encoder: str | type | None = Field(
        default=None, description="Your own feature extractor, a torch.nn.Module, as file.py:Class."
    )
    encoder_args: Annotated[dict[str, JsonValue], BeforeValidator(tuples_to_lists)] = Field(
        default={}, description="Keyword arguments of the encoder's constructor."
    )
    gpu: Int = Field(default=-1, ge=-1, description="Index of the CUDA device; -1 is the CPU.")

    _split_hidden = field_validator("hidden", mode="before")(split_commas)

    @field_validator("encoder", mode="before")
    @classmethod
    def _declare_encoder(cls, value: Any) -> Any:
        """Replace a class that was given in Python by its name, which can be saved."""
        if value is None or isinstance(value, str):
            return value
        is_module_class = isinstance(value, type) and hasattr(value, "state_dict")
        is_factory = callable(value) and not isinstance(value, type) and not hasattr(value, "state_dict")
        if not (is_module_class or is_factory):
            raise ValueError("should be a torch.nn.Module class (not an instance), or its name")
        return user_code.declare(value)

    def has_own_image_network(self, env_spaces: Spaces) -> bool:
        """Return whether the algorithm reads images with a network of its own, and not the built-in CNN."""
        return False

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the requirements of the settings that apply only to some observations."""
        yield from super().requirements(env_spaces)
        layout = env_spaces.observations
        has_images = bool(layout.images)
        yield Requirement(
            ("convolutions", "image_features", "layer_norm"),
            has_images and not self.encoder and not self.has_own_image_network(env_spaces),
            "images, seen by the built-in convolutional network",
            warn_only=has_images,  # One config for images often serves several algorithms.
        )
        yield Requirement(("frame_differences",), has_images and layout.frames > 1, "stacked images")
        has_box = bool(layout.is_continuous.any())
        yield Requirement(("normalize_observations",), has_box, "Box entries to observe", warn_only=True)
        yield Requirement(("encoder_args",), bool(self.encoder), "an encoder", enabled_by="encoder")
