"""Brings what an earlier format saved up to the current one, as it is read."""

from typing import Any

from whyrl.catalog import ENVIRONMENTS
from whyrl.config.constructor_args import escape_boolean_words
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.variable_length import DEFAULT_MAX_ITEMS
from whyrl.core.state import State
from whyrl.envs.games import openspiel


def original_version(record: dict[str, Any]) -> int:
    """Return the format in which a run was begun, from its run.json."""
    return record.get("migrated_from", record["format_version"])


def migrate_settings(data: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the settings of a run or a policy file in the current format."""
    if version >= 2:
        return data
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


def migrate_checkpoint(state: State, version: int, env_spaces: Spaces) -> State:
    """Return the arrays of a checkpoint in the current format."""
    if version < 2 and (packing := env_spaces.packing):  # Format 1 kept discrete observations one-hot.
        names = [name for name in state if name.endswith(("replay/table/obs", "replay/table/final_obs"))]
        state = state | {name: packing.pack(state[name]) for name in names}
    return state
