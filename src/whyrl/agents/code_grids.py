"""Telling a small grid of integer codes, such as a map of objects, from a picture that needs a CNN."""

import math

import numpy as np

from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.observations import ImagePart, ObservationLayout

_MAX_GRID_ENTRIES = 1024
_MAX_CODE = 31

# Each entry is then standardised, which needs no list of the codes, so one that turns up later is read too.
FLAT_LAYOUT = Choice(
    {"image_layout": "flat"},
    "the image is a small grid of integer codes, and not a picture",
    unless=("image_layout", "encoder", "convolutions", "image_features", "layer_norm", "frame_differences"),
)


def has_pictures(layout: ObservationLayout, profile: EnvProfile) -> bool:
    """Return whether any image of the observation is not a small grid of integer codes."""
    return not all(_is_code_grid(image, layout.pixels(profile.obs, image)) for image in layout.images)


def _is_code_grid(image: ImagePart, pixels: np.ndarray) -> bool:
    # Planes that are declared to be binary suit a CNN, and a blank image says nothing.
    return bool(
        math.prod(image.shape) <= _MAX_GRID_ENTRIES
        and image.value_range[1] > 1
        and 0 < np.abs(pixels).max() <= _MAX_CODE
        and (pixels % 1 == 0).all()
    )
