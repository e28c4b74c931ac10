"""How to read an environment's images, chosen from the values that they hold."""

import math
from collections.abc import Iterator

import numpy as np

from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.observations import ImagePart, ObservationLayout

_MAX_GRID_ENTRIES = 1024
_MAX_CODE = 31
_IMAGE_SETTINGS = ("encoder", "convolutions", "image_features", "layer_norm", "frame_differences")


def needs_cnn(layout: ObservationLayout, profile: EnvProfile) -> bool:
    """Return whether there is an image that is a picture, and not a small grid of integer codes."""
    return not all(_is_code_grid(image, layout.pixels(profile.obs, image)) for image in layout.images)


def choose_image_layout(layout: ObservationLayout, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the flat layout for grids of codes. It standardises each entry, so it can read any later code."""
    if layout.images and not needs_cnn(layout, profile):
        reason = "the image is a small grid of integer codes, which an MLP learns from sooner than a CNN"
        yield Choice({"image_layout": "flat"}, reason, unless=_IMAGE_SETTINGS)


def _is_code_grid(image: ImagePart, pixels: np.ndarray) -> bool:
    # Planes that are declared to be binary are what a CNN reads best, and a blank image says nothing.
    return bool(
        math.prod(image.shape) <= _MAX_GRID_ENTRIES
        and image.value_range[1] > 1
        and 0 < np.abs(pixels).max() <= _MAX_CODE
        and (pixels % 1 == 0).all()
    )
