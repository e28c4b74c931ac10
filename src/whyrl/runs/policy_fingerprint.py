"""The fingerprint of a policy, by which an audit and an exported file are known to be of the same one."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl.core.spaces.tree import space_to_json
from whyrl.core.state import capture
from whyrl.runs.policy_file import SavedPolicy

_LENGTH = 16  # hexadecimal digits
# What changes a policy's actions without changing the shape of any weight.
_ACTING_SETTINGS = {
    *("activation", "convolutions", "frame_differences", "frame_stack", "image_layout"),
    *("action_grid", "ordered_actions", "time_feature", "normalize_observations"),
}


def policy_fingerprint(saved: SavedPolicy) -> str:
    """Return a digest of a policy's weights, normalizer statistics, spaces and architecture."""
    env_spaces = saved.env_spaces
    description = [
        space_to_json(env_spaces.observations.space),
        space_to_json(env_spaces.actions.space),
        saved.settings.model_dump(mode="json", include=_ACTING_SETTINGS),
        saved.settings.algorithm_label,
    ]
    if columns := saved.settings.policy_columns:
        description.append(columns.model_dump(mode="json"))
    return fingerprint_of(description, capture(saved.policy))


def fingerprint_of(description: Any, arrays: Mapping[str, np.ndarray]) -> str:
    """Return a short SHA-256 digest of some JSON and some named arrays."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()[:_LENGTH]
