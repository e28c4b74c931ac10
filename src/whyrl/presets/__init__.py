"""Tuned settings: a TOML file for each algorithm, with a table for each built-in environment."""

import tomllib
from importlib import resources
from typing import Any


def presets_of(algorithm: str) -> dict[str, dict[str, Any]]:
    file = resources.files(__name__) / f"{algorithm}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
