"""Where in an observation a policy looks: how far its scores of the actions move when a part is spoiled.

Parts of an image are blurred (Greydanus et al. 2018). An entry of a vector takes its mean over the episode.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageColor

from whyrl.core.colours import ORANGE
from whyrl.core.spaces.observations import ObservationLayout

Leanings = Callable[[np.ndarray], np.ndarray]
_CELLS = 12  # along a side
_AT_ONCE = 16 * 2**20  # bytes of spoiled observations


def image_saliency(leanings: Leanings, layout: ObservationLayout, obs: np.ndarray) -> np.ndarray:
    """[rows, columns] over the first image of one observation, in all its stacked frames."""
    image = layout.images[0]
    _, height, width = image.shape
    frames = obs.reshape(layout.frames, -1)
    pixels = frames[:, image.bytes].view(image.dtype).reshape(-1, height, width, (*image.stored_shape, 1)[3])
    down, across = _bumps(height), _bumps(width)
    blurring = [bumps.T @ bumps / (bumps.T @ bumps).sum(1, keepdims=True) for bumps in (down, across)]
    change = np.einsum("ij,fjkc,lk->filc", blurring[0], pixels, blurring[1], optimize=True) - pixels
    masks = (down[:, None, :, None] * across[None, :, None, :]).reshape(-1, 1, height, width, 1)

    def spoiled(part: np.ndarray) -> np.ndarray:
        blurred = pixels + part * change + 0.5 * (image.dtype.kind != "f")
        rows = np.tile(frames, (len(part), 1, 1))
        rows[..., image.bytes] = (
            blurred.astype(image.dtype).reshape(len(part), len(frames), -1).view(np.uint8)
        )
        return rows.reshape(len(part), -1)

    parts = np.array_split(masks, min(len(masks), 1 + len(masks) * change.nbytes // _AT_ONCE))
    moved = np.concatenate([_moved(leanings, obs, spoiled(part)) for part in parts])
    return moved.reshape(len(down), len(across))


def entry_saliency(leanings: Leanings, obs: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """[entries] of a frame that is a vector."""
    spoiled = np.where(np.eye(len(usual), dtype=bool)[:, None], usual, obs.reshape(1, -1, len(usual)))
    return _moved(leanings, obs, spoiled.reshape(len(usual), -1).astype(obs.dtype))


def overlaid(picture: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    shares = Image.fromarray((saliency / (saliency.max() or 1)).astype(np.float32))
    glow = (
        0.75 * np.asarray(shares.resize(picture.shape[1::-1], Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
    )
    return (picture * (1 - glow) + np.array(ImageColor.getrgb(ORANGE)) * glow).astype(np.uint8)


def _bumps(side: int) -> np.ndarray:
    """[cells, side]: a Gaussian on each cell."""
    cell = side / min(side, _CELLS)
    centres = np.arange(cell / 2, side, cell)[:, None]
    return np.exp(-0.5 * ((np.arange(side) + 0.5 - centres) / (0.6 * cell)) ** 2).astype(np.float32)


def _moved(leanings: Leanings, obs: np.ndarray, spoiled: np.ndarray) -> np.ndarray:
    scores = leanings(np.concatenate((obs, spoiled)))
    return np.square(scores[1:] - scores[0]).sum(1)
