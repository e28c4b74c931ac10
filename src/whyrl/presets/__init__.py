"""Tuned settings: a TOML file for each algorithm, with a table for each built-in environment.

The tables under `named` are chosen by name instead.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from whyrl.core.errors import InputError, did_you_mean, short_repr

_NAMED, _DEFAULT = "named", "default"
Preset = dict[str, Any]


def presets_of(algorithm: str) -> dict[str, Preset]:
    return {env: preset for env, preset in _tables(algorithm).items() if env != _NAMED}


def named_presets_of(algorithm: str) -> dict[str, Preset]:
    return _tables(algorithm).get(_NAMED, {})


def find_preset(algorithm: str, built_in_env: str | None, name: str | None) -> Preset:
    if name is None or name.lower() == _DEFAULT:
        return presets_of(algorithm).get(built_in_env or "", {})
    known = named_presets_of(algorithm)
    if name.lower() not in known:
        raise InputError(
            f"{algorithm} has no preset {short_repr(name)}.{did_you_mean(name, known)} "
            f"Choose from: {', '.join([_DEFAULT, *known])}."
        )
    return known[name.lower()]


@cache
def _tables(algorithm: str) -> dict[str, Any]:
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
