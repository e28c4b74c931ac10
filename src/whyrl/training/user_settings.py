"""The settings that the user gave: config files, then the caller's own, on top of any run to start from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.catalog.algorithms import (
    ALGORITHMS,
    AUTO,
    DEFAULT_ALGORITHM,
    GAME_ALGORITHM,
    declare_algorithm,
    default_algorithm,
)
from whyrl.catalog.environments import declare_environment, find_environment, task_of
from whyrl.config import user_code
from whyrl.config.files import merge, read_config
from whyrl.config.log_settings import declare_log
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, notice
from whyrl.core.task import TaskKind
from whyrl.envs.games import openspiel
from whyrl.runs.files import require_known_format
from whyrl.runs.policy_file import locate_policy, read_policy_settings
from whyrl.runs.saved_settings import parse_saved_settings
from whyrl.training.demonstrations import declare_controller


def merge_user_settings(
    files: Sequence[Path], overrides: Mapping[str, Any], *, allow_import: bool = False, is_auto: bool = False
) -> dict[str, Any]:
    """Return the settings in the config files and `overrides`, merged, with an algorithm and an environment.

    Code that the user has named becomes trusted. Code that a saved run names needs `allow_import`. If
    nothing names an algorithm, it is "auto" with `is_auto`, and otherwise the default for the task.
    """
    user_settings: dict[str, Any] = {}
    for path in files:
        layer = read_config(path)
        if "format_version" in layer:
            require_known_format(layer, path)
            layer = parse_saved_settings(layer, path, allow_import=allow_import).to_dict()
        elif not user_code.is_record(path, layer):
            layer = _declare_code(layer)
        user_settings = merge(user_settings, layer)
    user_settings = merge(user_settings, _declare_code(overrides))
    if isinstance(user_settings.get("start_from"), str):
        user_settings = _inherit_from_parent(user_settings, allow_import=allow_import)
    if user_settings.get("data") is not None:
        if allow_import:
            user_code.allow_settings(user_settings)
        return {"algorithm": AUTO} | user_settings | {"data": declare_log(user_settings["data"])}
    if not user_settings.get("env") or not isinstance(user_settings["env"], str):
        if user_settings.get("log_columns"):
            raise InputError("This policy comes from a log. Name the simulator to go on in, with --env.")
        if (name := user_settings.get("algorithm")) in ALGORITHMS and ALGORITHMS[name].agent_class is None:
            raise InputError(f"{name} learns from a log. Give one with --data.")
        raise InputError("Name an environment, as in: whyrl train ppo cartpole. `whyrl list` shows some.")
    if allow_import:
        user_code.allow_settings(user_settings)
    if "algorithm" in user_settings:
        return user_settings
    return {"algorithm": AUTO if is_auto else _default_algorithm(user_settings)} | user_settings


def _default_algorithm(user_settings: Mapping[str, Any]) -> str:
    env, env_args = user_settings["env"], user_settings.get("env_args") or {}
    must_be_built = env.startswith(openspiel.PREFIX) or user_code.is_code_name(env)  # to count its players
    if must_be_built and isinstance(env_args, dict):
        return default_algorithm(find_environment(env, env_args))
    return GAME_ALGORITHM if task_of(env).kind is TaskKind.TURN_BASED_GAME else DEFAULT_ALGORITHM


def _declare_code(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings that the user gave, with their code trusted and replaced by the names to save."""
    declared = dict(layer)
    if declared.get("algorithm") is not None:
        declared["algorithm"] = declare_algorithm(declared["algorithm"])
    if declared.get("env") is not None:
        declared["env"] = declare_environment(declared["env"])
    if isinstance(declared.get("encoder"), str):
        declared["encoder"] = user_code.declare(declared["encoder"])
    if declared.get("demonstrations") is not None:
        declared["demonstrations"] = declare_controller(declared["demonstrations"])
    return declared


def _continue_online(user_settings: dict[str, Any], parent: Settings, path: Path) -> dict[str, Any]:
    """Return the settings with which PPO goes on training a policy from a log in an environment."""
    if (algorithm := user_settings.get("algorithm", AUTO)) not in (AUTO, DEFAULT_ALGORITHM, parent.algorithm):
        raise InputError(
            f"{path} holds a policy from a log, which {DEFAULT_ALGORITHM} can go on training. "
            f"For {algorithm}, give it as --demonstrations."
        )
    if algorithm not in (AUTO, DEFAULT_ALGORITHM):
        notice(f"In an environment, a policy from a log goes on learning by {DEFAULT_ALGORITHM}.")
    keys = [*parent.ARCHITECTURE_SETTINGS, "log_columns", "gamma"]
    if parent.env and user_settings.get("env", parent.env) == parent.env:
        keys += ["env", "env_args", "max_episode_steps"]
    inherited = parent.model_dump(mode="json", include=set(keys))
    return merge(inherited, user_settings) | {
        "algorithm": DEFAULT_ALGORITHM,
        "start_from": str(path.resolve()),
    }


def _inherit_from_parent(user_settings: dict[str, Any], *, allow_import: bool) -> dict[str, Any]:
    """Return the settings on top of the algorithm, architecture and environment of `start_from`."""
    path = locate_policy(user_settings["start_from"])
    parent, _ = read_policy_settings(path, allow_import=allow_import)
    if parent.policy_columns and user_settings.get("data") is None:
        return _continue_online(user_settings, parent, path)
    if user_settings.get("algorithm", parent.algorithm) != parent.algorithm:
        label = parent.algorithm_label
        raise InputError(f"{path} holds a {label} policy, so it can start only a {label} run.")
    keys = ["algorithm", *parent.ARCHITECTURE_SETTINGS]
    if user_settings.get("env", parent.env) == parent.env:
        keys += ["env", "env_args", "max_episode_steps"]
    parent_data = parent.to_dict()
    inherited = {key: parent_data[key] for key in keys}
    return merge(inherited, user_settings) | {"start_from": str(path.resolve())}
