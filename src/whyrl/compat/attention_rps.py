"""The flags and setting names of the reference attention DQN for Rock-Paper-Scissors, as ours."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whyrl.compat.arguments import Arguments
from whyrl.config.files import merge, parse_assignments, read_config, require_user_config
from whyrl.core.errors import InputError, short_repr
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
_IN_EPISODES = {"episodes": "steps", "checkpoint_every": "checkpoint_steps", "log_every": "log_steps"}
_BETA = ("per_beta_start", "per_beta_frames")
_THEIRS = (*_RENAMED, *_IN_EPISODES, *_BETA, "save_path")
_FLAGS = (*_THEIRS, "temperature", "buffer_size", "batch_size", "gamma")
_USUAL_BETA = 0.4


def rewrite_train(arguments: Arguments) -> None:
    """Files are left as they are, unless one of them uses a name of the reference's."""
    files = [read_config(Path(name)) for name in arguments.values("--config")]
    layers = files if any(set(data) & set(_THEIRS) for data in files) else []
    if layers:  # They become --set, whose names of code are the user's own.
        for name, data in zip(arguments.values("--config"), layers, strict=True):
            require_user_config(Path(name), data)
        arguments.pop("--config")
    assigned = parse_assignments(arguments.values("--set"))
    arguments.pop("--set")
    spelled = {
        name: arguments.pop(f"--{name}") or arguments.pop(f"--{name.replace('_', '-')}") for name in _FLAGS
    }
    flags = parse_assignments(
        [f"{name}={text}" for name, text in spelled.items() if text and name != "save_path"]
    )
    flags |= {"save_path": spelled["save_path"]} if spelled["save_path"] else {}
    if "temperature" in flags:  # Theirs is of acting, in training and after.
        assigned = {"exploration": "boltzmann", "play_temperature": flags["temperature"]} | assigned

    settings: dict[str, Any] = {}
    for layer in (*layers, assigned | flags):
        settings = merge(settings, _renamed(layer))
    env_args = settings.get("env_args") if isinstance(settings.get("env_args"), dict) else {}
    throws = (dict(env_args or {}) | parse_assignments(arguments.values("--env-arg"))).get(
        "throws", THROWS_PER_MATCH
    )
    for theirs, ours in _IN_EPISODES.items():
        if theirs in settings:
            settings[ours] = _count(theirs, settings.pop(theirs)) * _count("throws", throws)
    if any(name in settings for name in _BETA):
        start, frames = (settings.pop(name, None) for name in _BETA)
        end = "100%" if frames is None else _count(_BETA[1], frames)
        settings["priority_beta"] = (
            1.0 if end == 1 else [[0, _USUAL_BETA if start is None else start], [end, 1.0]]
        )
    if (path := settings.pop("save_path", None)) is not None:
        if arguments.values("--out"):
            raise InputError("Give the place to save once: as --save_path or as --out.")
        arguments.add_default("--out", path)
    for key, value in settings.items():
        arguments.add_default("--set", f"{key}={json.dumps(value)}")


def _renamed(layer: Mapping[str, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in layer.items():
        ours = _RENAMED.get(key, key)
        if renamed.get(ours, value) != value:
            names = [name for name in layer if _RENAMED.get(name, name) == ours]
            raise InputError(f"{' and '.join(names)} are one setting, but were given different values.")
        renamed[ours] = value
    return renamed


def _count(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool) and float(value) >= 1 and float(value).is_integer():
            return int(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} should be a whole number, 1 or more, not {short_repr(value)}.")
