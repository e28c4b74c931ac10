"""The inputs and outputs ("ports") of an exported graph: raw observations in, the environment's actions out.

The functions here repeat in PyTorch what `ObservationLayout` and `ActionLayout` do in NumPy, and every export
is checked against those.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.core.errors import InputError
from whyrl.core.spaces.actions import ActionLayout, ContinuousPart, DiscretePart
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ImagePart, ObservationLayout, VectorPart
from whyrl.core.spaces.tree import KeyPath, Leaf, leaves
from whyrl.nets.network import ObservationTensors

OBSERVATION, ACTION, MASK, VALID = "observation", "action", "action_mask", "valid"
RNN_STATE, NEXT_RNN_STATE = "memory", "next_memory"


def port_name(root: str, leaf: Leaf) -> str:
    """Return the name in the graph of one part of a nested space, such as "observation.camera"."""
    return ".".join(map(str, (root, *leaf.path)))


def require_fixed_size(layout: ObservationLayout) -> None:
    """Raise InputError if a part of the observation has no fixed size."""
    for leaf in layout.leaves:
        if leaf.convert:
            raise InputError(
                f"This agent cannot be exported, since {leaf.name('its observation')} is text, a sequence or "
                "a graph, which whyrl encodes outside the network. Deploy it with whyrl.load."
            )


def require_distinct_ports(root: str, space: Any) -> None:
    """Raise InputError if two key paths of a space, such as ["a.b"] and ["a", "b"], give the same name."""
    paths: dict[str, KeyPath] = {}
    for leaf in leaves(space):
        name = port_name(root, leaf)
        if name in paths:
            raise InputError(
                f"The keys {list(paths[name])} and {list(leaf.path)} of the {root} would both be called "
                f"{name!r} in ONNX. Rename one, and train again."
            )
        paths[name] = leaf.path


def mask_leaves(env_spaces: Spaces) -> list[Leaf]:
    """Return the parts of the observation that hold the action mask, in the order of the actions."""
    path = env_spaces.mask_path
    if path is None:
        return []
    parts = [leaf for leaf in leaves(env_spaces.observations.space) if leaf.path[: len(path)] == path]
    action_keys = [leaf.path[:1] for leaf in leaves(env_spaces.actions.space)]

    def action_index(leaf: Leaf) -> int:
        key = leaf.path[len(path) :][:1]
        return action_keys.index(key) if key in action_keys else 0

    return sorted(parts, key=action_index)


def action_mask(env_spaces: Spaces, inputs: Mapping[str, Tensor]) -> Tensor | None:
    """Return the mask [batch, mask entries] from the latest observation, or else from its own input."""
    parts = []
    for leaf in mask_leaves(env_spaces):
        stacked = inputs[port_name(OBSERVATION, leaf)].float()
        parts.append(
            stacked.reshape(-1, env_spaces.observations.frames, int(np.prod(leaf.space.shape)))[:, -1]
        )
    return torch.cat(parts, 1) if parts else inputs.get(MASK)


def encode_observations(layout: ObservationLayout, inputs: Mapping[str, Tensor]) -> ObservationTensors:
    """Return the network's inputs for raw observations."""
    images = [
        _encode_image(inputs[port_name(OBSERVATION, image.leaf)], image, layout.frames)
        for image in layout.images
    ]
    if not layout.parts:
        return ObservationTensors(images, None)
    dtype = _torch_dtype(layout.vector_dtype)
    vectors = [
        _encode_vector(inputs[port_name(OBSERVATION, part.leaf)], part, layout.frames).to(dtype)
        for part in layout.parts
    ]
    return ObservationTensors(images, torch.cat(vectors, 2).flatten(1))


def decode_actions(layout: ActionLayout, scores: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
    """Return each part of the greedy action by its name, from `scores` [batch, logits + continuous means]."""
    logits, means = scores[:, : layout.mask_size], scores[:, layout.mask_size :]
    if mask is not None:
        logits = logits.masked_fill(_encode_mask(layout, mask) == 0, -torch.inf)
    indices = []  # [batch] for each discrete dimension
    if layout.mask_size:
        indices = [group.argmax(1) for group in logits.split(layout.discrete_sizes.tolist(), 1)]
    if layout.combinations is not None:  # One index stands for a value in every dimension.
        indices = list(torch.tensor(layout.combinations)[indices[0]].unbind(1))
    outputs = {}
    for part in layout.parts:
        if isinstance(part, DiscretePart):
            values = _decode_discrete(part, torch.stack(indices[: part.width], 1))
            indices = indices[part.width :]
        else:
            values = _decode_continuous(part, means[:, : part.width])
            means = means[:, part.width :]
        space = part.leaf.space
        outputs[port_name(ACTION, part.leaf)] = values.to(_torch_dtype(space.dtype)).reshape(-1, *space.shape)
    return outputs


def is_valid(env_spaces: Spaces, inputs: Mapping[str, Tensor], scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return [batch] bool: numbers are finite, discrete values are in their space, and an action is legal."""
    batch_size = scores.shape[0]
    checks = [tensor.isfinite() for tensor in (*inputs.values(), scores) if tensor.is_floating_point()]
    for part in env_spaces.observations.parts:
        if part.one_hot is not None:
            starts, sizes = map(torch.tensor, part.one_hot[:2])
            values = inputs[port_name(OBSERVATION, part.leaf)].long().reshape(batch_size, -1, len(sizes))
            checks.append((values >= starts) & (values < starts + sizes))
    if mask is not None:
        groups = _encode_mask(env_spaces.actions, mask).split(env_spaces.actions.discrete_sizes.tolist(), 1)
        checks += [group.amax(1) > 0 for group in groups]
    return torch.cat([check.float().reshape(batch_size, -1) for check in checks], 1).amin(1) > 0


def _encode_mask(layout: ActionLayout, mask: Tensor) -> Tensor:
    """Return [batch, logits]: 1 where every entry of the environment's mask that the logit needs is set."""
    # The appended 1 is the entry for dimensions that the environment does not mask.
    entries = torch.nn.functional.pad((mask != 0).float().flatten(1), (0, 1), value=1.0)
    return entries[:, torch.tensor(layout.env_mask_indices)].amin(2)


def _torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def _encode_image(raw: Tensor, image: ImagePart, frames: int) -> Tensor:
    """Return [batch, frames * channels, height, width]."""
    pixels = raw.float().reshape(-1, frames, *image.stored_shape)
    if image.channels_last:
        pixels = pixels.movedim(-1, 3)
    channels, height, width = image.shape
    return pixels.reshape(-1, frames * channels, height, width)


def _encode_vector(raw: Tensor, part: VectorPart, frames: int) -> Tensor:
    """Return [batch, frames, entries], with discrete values one-hot."""
    values = raw.reshape(-1, frames, int(np.prod(part.leaf.space.shape)))
    if part.one_hot is None:
        return values
    starts, sizes, _ = part.one_hot
    dimension_of_entry = np.arange(len(sizes)).repeat(sizes)
    value_of_entry = np.concatenate(
        [start + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    )
    return values.long()[:, :, torch.tensor(dimension_of_entry)] == torch.tensor(value_of_entry)


def _decode_discrete(part: DiscretePart, indices: Tensor) -> Tensor:
    """Return the environment's values [batch, width] for indices into a discrete space or a grid."""
    if part.grid is None:
        return indices + torch.tensor(part.start)
    table = part.to_env_values(np.arange(part.grid)[:, None]).astype(part.leaf.space.dtype)  # [grid, width]
    return torch.tensor(table).flatten()[indices * part.width + torch.arange(part.width)]


def _decode_continuous(part: ContinuousPart, means: Tensor) -> Tensor:
    """Return the environment's values [batch, width] for means that are scaled to [-1, 1]."""
    if part.leaf.space.dtype != np.float32:  # float64 only where it is needed, since some runtimes lack it.
        means = means.double()
    values = means.new_tensor(part.centre) + means.new_tensor(part.radius) * means
    values = values.clamp(means.new_tensor(part.low), means.new_tensor(part.high))
    return values if part.leaf.space.dtype.kind == "f" else values.round()
