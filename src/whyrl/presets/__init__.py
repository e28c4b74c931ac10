"""Tuned settings: a TOML file for each algorithm, with a table for each built-in environment.

The tables under `named` are selected with `--preset NAME`.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from whyrl.config.user_code import is_code_name
from whyrl.core.errors import InputError, did_you_mean, short_repr

NO_PRESET = "none"
_NAMED, _DEFAULT = "named", "default"
Preset = dict[str, Any]


def presets_of(algorithm: str) -> dict[str, Preset]:
    """Return an algorithm's presets by the name of their environment."""
    return {env: preset for env, preset in _read_tables(algorithm).items() if env != _NAMED}


def named_presets_of(algorithm: str) -> dict[str, Preset]:
    """Return the presets of an algorithm that `--preset NAME` selects."""
    return _read_tables(algorithm).get(_NAMED, {})


def find_preset(algorithm: str, built_in_env: str | None, name: str | None) -> Preset:
    """Return the preset called `name` or, by default, the environment's, which may be empty."""
    if name is None or name.lower() == _DEFAULT:
        return presets_of(algorithm).get(built_in_env or "", {})
    named: dict[str, Preset] = named_presets_of(algorithm) | {NO_PRESET: {}}
    if name.lower() not in named:
        raise InputError(
            f"{algorithm} has no preset {short_repr(name)}.{did_you_mean(name, named)} "
            f"Choose from: {', '.join([_DEFAULT, *named])}."
        )
    return named[name.lower()]


@cache
def _read_tables(algorithm: str) -> dict[str, Any]:
    if is_code_name(algorithm):  # The user's own algorithm has no presets.
        return {}
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
