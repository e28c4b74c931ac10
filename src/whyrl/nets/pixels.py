"""Stacked images [batch, frames * channels, height, width] as a network is shown them."""

import torch
from torch import Tensor

from whyrl.core.spaces.observations import ImagePart

_CHANGE_GAIN, _STILL_GAIN = 8, 0.5  # What moves is small and faint beside what does not.


def scale_pixels(pixels: Tensor, image: ImagePart, dtype: torch.dtype) -> Tensor:
    low, high = image.value_range
    pixels = pixels.to(dtype, memory_format=torch.channels_last, copy=True)
    return pixels if (low, high) == (0, 1) else (pixels.sub_(low) if low else pixels).div_(high - low)


def frame_differences(pixels: Tensor, image: ImagePart, dtype: torch.dtype) -> Tensor:
    """What moves stands out from the start, where a network would first have to learn to subtract."""
    (low, high), channels, pixels = image.value_range, image.shape[0], pixels.to(dtype)
    changes = (pixels[:, channels:] - pixels[:, :-channels]).mul_(_CHANGE_GAIN)
    shown = torch.cat((changes, (pixels[:, -channels:] - low).mul_(_STILL_GAIN)), 1)
    return shown.div_(high - low).contiguous(memory_format=torch.channels_last)
