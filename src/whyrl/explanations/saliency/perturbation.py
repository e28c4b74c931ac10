"""Perturbation-based saliency: how much a policy's action scores change when part of its input is removed.

Regions of an image are blurred, as in Greydanus et al. (2018). An entry of a vector is replaced by its mean.
"""

from collections.abc import Callable

import numpy as np

from whyrl.core.spaces.observations import ObservationLayout

ScoreFn = Callable[[np.ndarray], np.ndarray]
"""Maps observations [batch, observation size] to logits or Q-values [batch, actions]."""

_GRID_SIZE = 12  # cells along each side of an image
_MAX_BATCH_BYTES = 16 * 2**20


def image_saliency(action_scores: ScoreFn, layout: ObservationLayout, obs: np.ndarray) -> np.ndarray:
    """Return saliency [rows, columns] over the first image of `obs`, blurred in all its stacked frames."""
    image = layout.images[0]
    _, height, width = image.shape
    frames = obs.reshape(layout.frames, -1)
    channels = image.stored_shape[-1] if image.channels_last else 1
    pixels = frames[:, image.bytes].view(image.dtype).reshape(-1, height, width, channels)
    row_masks, column_masks = _gaussian_masks(height), _gaussian_masks(width)
    blurred = np.einsum(
        "ij,fjkc,lk->filc", _blur_matrix(row_masks), pixels, _blur_matrix(column_masks), optimize=True
    )
    difference = blurred - pixels
    masks = (row_masks[:, None, :, None] * column_masks[None, :, None, :]).reshape(-1, 1, height, width, 1)
    rounding = 0.0 if image.dtype.kind == "f" else 0.5

    def perturb(batch_masks: np.ndarray) -> np.ndarray:
        count = len(batch_masks)
        perturbed = (pixels + batch_masks * difference + rounding).astype(image.dtype)
        rows = np.tile(frames, (count, 1, 1))
        rows[..., image.bytes] = perturbed.reshape(count, len(frames), -1).view(np.uint8)
        return rows.reshape(count, -1)

    num_batches = min(len(masks), 1 + len(masks) * difference.nbytes // _MAX_BATCH_BYTES)
    changes = [
        _score_change(action_scores, obs, perturb(part)) for part in np.array_split(masks, num_batches)
    ]
    return np.concatenate(changes).reshape(len(row_masks), len(column_masks))


def vector_saliency(action_scores: ScoreFn, obs: np.ndarray, mean_frame: np.ndarray) -> np.ndarray:
    """Return saliency [frame size]. Each entry in turn takes its mean, in all the stacked frames of `obs`."""
    size = len(mean_frame)
    perturbed = np.where(np.eye(size, dtype=bool)[:, None], mean_frame, obs.reshape(1, -1, size))
    return _score_change(action_scores, obs, perturbed.reshape(size, -1).astype(obs.dtype))


def _gaussian_masks(length: int) -> np.ndarray:
    """Return [cells, length]: along one axis of the image, a Gaussian that is centred on each cell."""
    cell_size = length / min(length, _GRID_SIZE)
    centres = np.arange(cell_size / 2, length, cell_size)[:, None]
    return np.exp(-0.5 * ((np.arange(length) + 0.5 - centres) / (0.6 * cell_size)) ** 2).astype(np.float32)


def _blur_matrix(masks: np.ndarray) -> np.ndarray:
    """Return [length, length]: a blur along one axis, of about the width of a mask."""
    overlap = masks.T @ masks
    return overlap / overlap.sum(1, keepdims=True)


def _score_change(action_scores: ScoreFn, obs: np.ndarray, perturbed: np.ndarray) -> np.ndarray:
    """Return the squared distance between the scores of each perturbed observation and those of `obs`."""
    scores = action_scores(np.concatenate((obs, perturbed)))
    return np.square(scores[1:] - scores[0]).sum(1)
