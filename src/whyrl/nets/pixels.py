"""Preprocessing of stacked images [batch, frames * channels, height, width] for a CNN."""

import torch
from torch import Tensor

from whyrl.core.spaces.observations import ImagePart

# Moving objects are small and faint beside the background, so differences are amplified.
_DIFFERENCE_GAIN, _LAST_FRAME_GAIN = 8, 0.5


def scale_pixels(
    pixels: Tensor,
    image: ImagePart,
    dtype: torch.dtype,
    memory_format: torch.memory_format = torch.channels_last,
) -> Tensor:
    """Return a copy of the pixels, scaled to [0, 1]."""
    low, high = image.value_range
    pixels = pixels.to(dtype, memory_format=memory_format, copy=True)
    if (low, high) == (0, 1):
        return pixels
    if low:
        pixels.sub_(low)
    return pixels.div_(high - low)


def frame_differences(
    pixels: Tensor,
    image: ImagePart,
    dtype: torch.dtype,
    memory_format: torch.memory_format = torch.channels_last,
) -> Tensor:
    """Return the differences of consecutive frames, followed by the last frame, scaled.

    Motion then stands out from the start of training, without the network having to learn to subtract.
    """
    (low, high), channels, pixels = image.value_range, image.shape[0], pixels.to(dtype)
    differences = (pixels[:, channels:] - pixels[:, :-channels]).mul_(_DIFFERENCE_GAIN)
    planes = torch.cat((differences, (pixels[:, -channels:] - low).mul_(_LAST_FRAME_GAIN)), 1)
    return planes.div_(high - low).contiguous(memory_format=memory_format)
