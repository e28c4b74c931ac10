"""Translates the flags and settings of the reference attention DQN for Rock-Paper-Scissors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whyrl.compat.arguments import Arguments
from whyrl.config.files import merge, parse_assignments, read_config, require_user_config
from whyrl.config.types import parse_int
from whyrl.core.errors import InputError
from whyrl.envs.rps.game import THROWS_PER_MATCH

_RENAMED = {
    "recall": "frame_stack",
    "context_len": "frame_stack",
    "hidden_dim": "width",
    "lr": "learning_rate",
    "per_alpha": "priority_alpha",
    "per_eps": "priority_epsilon",
    "opp_loss_weight": "opponent_weight",
}
# The reference counts these in episodes, and whyrl in steps.
_IN_EPISODES = {"episodes": "steps", "checkpoint_every": "checkpoint_steps", "log_every": "log_steps"}
_REFERENCE_KEYS = (*_RENAMED, *_IN_EPISODES, "per_beta_start", "per_beta_frames", "save_path")
_REFERENCE_FLAGS = (*_REFERENCE_KEYS, "temperature", "buffer_size", "batch_size", "gamma")
_DEFAULT_BETA_START = 0.4


def rewrite_train(arguments: Arguments) -> None:
    """Replace the reference's flags and settings in the arguments of `whyrl train attention-dqn`."""
    layers = _pop_reference_configs(arguments)
    assigned = parse_assignments(arguments.values("--set"))
    arguments.pop("--set")
    flags = _pop_reference_flags(arguments)
    if "temperature" in flags:  # The reference samples actions with it, both in training and afterwards.
        assigned = {"exploration": "boltzmann", "play_temperature": flags["temperature"]} | assigned
    settings: dict[str, Any] = {}
    for layer in (*layers, assigned | flags):
        settings = merge(settings, _renamed(layer))

    env_args = settings["env_args"] if isinstance(settings.get("env_args"), dict) else {}
    env_args = env_args | parse_assignments(arguments.values("--env-arg"))
    for key, setting in _IN_EPISODES.items():
        if key in settings:
            episodes = parse_int(settings.pop(key), name=key)
            settings[setting] = episodes * parse_int(env_args.get("throws", THROWS_PER_MATCH), name="throws")
    if "per_beta_start" in settings or "per_beta_frames" in settings:
        start, frames = settings.pop("per_beta_start", None), settings.pop("per_beta_frames", None)
        settings["priority_beta"] = _beta_schedule(start, frames)
    if (path := settings.pop("save_path", None)) is not None:
        if arguments.values("--out"):
            raise InputError("Give the place to save once: as --save_path or as --out.")
        arguments.add_default("--out", path)
    arguments.add_default_assignments("--set", settings)


def _pop_reference_configs(arguments: Arguments) -> list[dict[str, Any]]:
    """Remove and return all config files if one uses a key of the reference's. Otherwise leave them."""
    paths = [Path(name) for name in arguments.values("--config")]
    configs = [read_config(path) for path in paths]
    if not any(key in config for config in configs for key in _REFERENCE_KEYS):
        return []
    for path, config in zip(paths, configs, strict=True):
        require_user_config(path, config)  # They become --set, which trusts any code that it names.
    arguments.pop("--config")
    return configs


def _pop_reference_flags(arguments: Arguments) -> dict[str, Any]:
    """Remove the reference's flags, spelled with underscores or hyphens, and return their values."""
    values: dict[str, Any] = {}
    for name in _REFERENCE_FLAGS:
        if text := arguments.pop(f"--{name}") or arguments.pop(f"--{name.replace('_', '-')}"):
            values |= {name: text} if name == "save_path" else parse_assignments([f"{name}={text}"])
    return values


def _renamed(layer: Mapping[str, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in layer.items():
        setting = _RENAMED.get(key, key)
        if renamed.get(setting, value) != value:
            synonyms = [name for name in layer if _RENAMED.get(name, name) == setting]
            raise InputError(f"{' and '.join(synonyms)} are one setting, but were given different values.")
        renamed[setting] = value
    return renamed


def _beta_schedule(start: Any, frames: Any) -> Any:
    """Return the schedule of prioritized replay's beta, which rises from `start` to 1 over `frames` steps."""
    end = "100%" if frames is None else parse_int(frames, name="per_beta_frames")
    if end == 1:
        return 1.0
    return [[0, _DEFAULT_BETA_START if start is None else start], [end, 1.0]]
