"""Migrations of saved settings, arrays and metrics from format 1 to format 2.

They are applied in memory as a file is read, by the version in that file. Opening a run therefore changes
nothing on disk, and a resumed run may hold files of both formats.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl.catalog.environments import ENVIRONMENTS
from whyrl.config.constructor_args import escape_boolean_words
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.core.state import State
from whyrl.envs.games import openspiel
from whyrl.runs.format_1_names import RENAMED_ARRAYS, RENAMED_METRICS, RENAMED_SETTINGS

_ADDED_IN_FORMAT_2 = {  # the counters that a checkpoint has gained, at their initial values
    "training/evaluator/steps_played": 0,
    "training/evaluator/plateau/lowest_return": np.inf,
    "training/evaluator/plateau/cost_margin": -np.inf,
    "training/evaluator/plateau/success_rate": 0.0,
    "training/evaluator/plateau/mean_return": -np.inf,
    "training/evaluator/plateau/step": 0,
    "training/evaluator/plateau/evaluations": 0,
}


def original_version(record: dict[str, Any]) -> int:
    """Return the format in which a run was begun, from its run.json."""
    return record.get("migrated_from", record["format_version"])


def rename_settings(data: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return some or all of a run's settings under their current names, in the same order."""
    if version >= 2:
        return dict(data)
    renamed = {RENAMED_SETTINGS.get(key, key): value for key, value in data.items()}
    if "changes" in renamed:
        renamed["changes"] = [
            {**change, "settings": rename_settings(change["settings"], version)} for change in data["changes"]
        ]
    return renamed


def migrate_settings(data: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the settings of a run or a policy file in the current format."""
    if version >= 2:
        return data
    data = rename_settings(data, version)
    env, env_args = data["env"], data["env_args"]
    if openspiel.observes_legal_moves(env):
        env_args = env_args | {openspiel.OBSERVE_LEGAL_MOVES: False}
    # Format 1 gave a constructor words such as "no" as text, and the run goes on as it was trained.
    is_whyrls = env.startswith(("atari:", openspiel.PREFIX)) or (
        env in ENVIRONMENTS and not ENVIRONMENTS[env].gymnasium_id
    )
    env_args = env_args if is_whyrls else escape_boolean_words(env_args)
    added = {"max_items": DEFAULT_MAX_ITEMS, "final_episodes": None}
    return added | data | {"env_args": env_args, "encoder_args": escape_boolean_words(data["encoder_args"])}


def migrate_array_name(name: str, version: int) -> str:
    """Return the current name of an array in a checkpoint, a policy file or a world model."""
    if version >= 2:
        return name
    path = f"/{name}"
    migrated = ""
    for part in re.finditer(r"([/.])([^/.]+)", path):
        prefix = path[: part.end()]
        suffixes = [prefix, *(prefix[slash.end() :] for slash in re.finditer("/", prefix))]
        matches = (RENAMED_ARRAYS[suffix] for suffix in suffixes if suffix in RENAMED_ARRAYS)
        if new_part := next(matches, part[2]):
            migrated += part[1] + new_part
    return migrated[1:]


def migrate_metrics(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of metrics.jsonl under its current names.

    A resumed run appends to the same file, so a row has no version. No old name is in use for anything else.
    """
    if RENAMED_METRICS.keys().isdisjoint(row):
        return row
    return {RENAMED_METRICS.get(key, key): value for key, value in row.items()}


def migrate_checkpoint(state: State, version: int, env_spaces: Spaces) -> State:
    """Return the arrays of a checkpoint, which have their current names already, in the current layout."""
    if version < 2:
        state = state | {name: np.array(value) for name, value in _ADDED_IN_FORMAT_2.items()}
    if version < 2 and (packing := env_spaces.packing):  # Format 1 kept discrete observations one-hot.
        names = [name for name in state if name.endswith(("replay/table/obs", "replay/table/final_obs"))]
        state = state | {name: packing.pack(state[name]) for name in names}
    return state
