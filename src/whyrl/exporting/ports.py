"""The two ends of a graph: raw observations in, and the environment's own actions out.

They are the twins in torch of `ObservationLayout` and `ActionLayout`, against which every export is checked.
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


def port(root: str, leaf: Leaf) -> str:
    return ".".join(map(str, (root, *leaf.path)))


def require_fixed_size(layout: ObservationLayout) -> None:
    for leaf in (leaf for leaf in layout.leaves if leaf.convert):
        raise InputError(
            f"This agent cannot be exported, since {leaf.name('its observation')} is text, a sequence or a "
            "graph, which whyrl encodes outside the network. Deploy it with whyrl.load."
        )


def require_distinct_ports(root: str, space: Any) -> None:
    """Refuse a space in which two key paths, such as "a.b" and "a" then "b", give one name."""
    paths: dict[str, KeyPath] = {}
    for leaf in leaves(space):
        if (other := paths.setdefault(port(root, leaf), leaf.path)) != leaf.path:
            raise InputError(
                f"The keys {list(other)} and {list(leaf.path)} of the {root} would both be called "
                f"{port(root, leaf)!r} in ONNX. Rename one, and train again."
            )


def mask_leaves(env_spaces: Spaces) -> list[Leaf]:
    """Return the parts of the observation that hold the action mask, in the order of the actions."""
    if (path := env_spaces.mask_path) is None:
        return []
    found = [leaf for leaf in leaves(env_spaces.observations.space) if leaf.path[: len(path)] == path]
    order = [leaf.path[:1] for leaf in leaves(env_spaces.actions.space)]

    def place(leaf: Leaf) -> int:
        key = leaf.path[len(path) :][:1]
        return order.index(key) if key in order else 0

    return sorted(found, key=place)


def mask_of(env_spaces: Spaces, inputs: Mapping[str, Tensor]) -> Tensor | None:
    """Return [batch, flags]: the mask in the observation's latest frame, or else the graph's input."""
    frames = env_spaces.observations.frames
    parts = [
        inputs[port(OBSERVATION, leaf)].float().reshape(-1, frames, int(np.prod(leaf.space.shape)))[:, -1]
        for leaf in mask_leaves(env_spaces)
    ]
    return torch.cat(parts, 1) if parts else inputs.get(MASK)


def seen(layout: ObservationLayout, inputs: Mapping[str, Tensor]) -> ObservationTensors:
    pixels = [_planes(inputs[port(OBSERVATION, image.leaf)], image, layout.frames) for image in layout.images]
    if not layout.parts:
        return ObservationTensors(pixels, None)
    entries = [_entries(inputs[port(OBSERVATION, part.leaf)], part, layout.frames) for part in layout.parts]
    return ObservationTensors(
        pixels, torch.cat([part.to(_type(layout.vector_dtype)) for part in entries], 2).flatten(1)
    )


def actions(layout: ActionLayout, scores: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
    logits, units = scores[:, : layout.mask_size], scores[:, layout.mask_size :]
    if mask is not None:
        logits = logits.masked_fill(_legal(layout, mask) == 0, -torch.inf)
    chosen = (
        [group.argmax(1) for group in logits.split(layout.discrete_sizes.tolist(), 1)]
        if layout.mask_size
        else []
    )
    if layout.combinations is not None:
        chosen = list(torch.tensor(layout.combinations)[chosen[0]].unbind(1))
    outputs = {}
    for part in layout.parts:
        if isinstance(part, DiscretePart):
            values, chosen = _chosen_values(part, torch.stack(chosen[: part.width], 1)), chosen[part.width :]
        else:
            values, units = _scaled_values(part, units[:, : part.width]), units[:, part.width :]
        space = part.leaf.space
        outputs[port(ACTION, part.leaf)] = values.to(_type(space.dtype)).reshape(-1, *space.shape)
    return outputs


def validity(env_spaces: Spaces, inputs: Mapping[str, Tensor], scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return [batch] bool: numbers are finite, discrete values are in their space, and an action is legal."""
    checks = [given.isfinite() for given in (*inputs.values(), scores) if given.is_floating_point()]
    for part in env_spaces.observations.parts:
        if part.one_hot is not None:
            start, size = map(torch.tensor, part.one_hot[:2])
            values = inputs[port(OBSERVATION, part.leaf)].long().reshape(scores.shape[0], -1, len(size))
            checks.append((values >= start) & (values < start + size))
    if mask is not None:
        groups = _legal(env_spaces.actions, mask).split(env_spaces.actions.discrete_sizes.tolist(), 1)
        checks += [group.amax(1) > 0 for group in groups]
    return torch.cat([check.float().reshape(scores.shape[0], -1) for check in checks], 1).amin(1) > 0


def _legal(layout: ActionLayout, mask: Tensor) -> Tensor:
    flags = torch.nn.functional.pad((mask != 0).float().flatten(1), (0, 1), value=1.0)
    return flags[:, torch.tensor(layout.env_mask_indices)].amin(2)


def _type(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def _planes(given: Tensor, image: ImagePart, frames: int) -> Tensor:
    stored = given.float().reshape(-1, frames, *image.stored_shape)
    channels, height, width = image.shape
    channels_first = stored.movedim(-1, 3) if len(image.stored_shape) == 4 else stored
    return channels_first.reshape(-1, frames * channels, height, width)


def _entries(given: Tensor, part: VectorPart, frames: int) -> Tensor:
    """[batch, frames, entries]"""
    values = given.reshape(-1, frames, int(np.prod(part.leaf.space.shape)))
    if part.one_hot is None:
        return values
    starts, sizes, _ = part.one_hot
    meanings = np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=True)])
    return values.long()[:, :, torch.tensor(np.arange(len(sizes)).repeat(sizes))] == torch.tensor(meanings)


def _chosen_values(part: DiscretePart, index: Tensor) -> Tensor:
    if part.grid is None:
        return index + torch.tensor(part.start)
    table = part.to_env_values(np.arange(part.grid)[:, None]).astype(part.leaf.space.dtype)
    return torch.tensor(table).flatten()[index * part.width + torch.arange(part.width)]


def _scaled_values(part: ContinuousPart, unit: Tensor) -> Tensor:
    """In float64 only where the space needs it, since some runtimes have none."""
    unit = unit if part.leaf.space.dtype == np.float32 else unit.double()
    values = unit.new_tensor(part.centre) + unit.new_tensor(part.radius) * unit
    values = values.clamp(unit.new_tensor(part.low), unit.new_tensor(part.high))
    return values if part.leaf.space.dtype.kind == "f" else values.round()
