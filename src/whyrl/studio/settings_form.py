"""The form for a new run: its fields, from the schema of the settings, and the command that it stands for."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.catalog.algorithms import ALGORITHMS, AUTO
from whyrl.catalog.environments import declare_environment, find_environment, preset_name
from whyrl.config import user_code
from whyrl.config.env_settings import EnvSettings
from whyrl.config.files import parse_assignments
from whyrl.config.log_settings import LogSettings
from whyrl.config.network_settings import NetworkSettings
from whyrl.config.run_settings import RunSettings
from whyrl.config.settings import Settings
from whyrl.config.train_flags import TEXT_SETTINGS, TRAIN_FLAGS
from whyrl.config.validation import SettingsError, validate_fields
from whyrl.core.errors import InputError
from whyrl.presets import find_preset
from whyrl.runs.folder import RunFolder, require_plain_name
from whyrl.studio.launches import Launches
from whyrl.studio.workspace import Workspace

_MAIN = ("steps", "minutes", "seed")
_OWN_FIELDS = ("algorithm", "env", "data", "name")
NOT_TYPED = ("changes", "log_columns")  # whyrl records these itself.
_GROUPS: dict[str, Any] = {
    "Environment": EnvSettings,
    "Network": NetworkSettings,
    "Run": RunSettings,
    "Log": LogSettings,
}
_FLAGS = {flag.key: flag.spellings[0] for flag in TRAIN_FLAGS if flag.metavar}


class Field(NamedTuple):
    """One setting in the form."""

    key: str
    description: str
    default: str
    choices: list[str]


class SettingsForm:
    """The form with some values typed in. It builds no environment, and imports none of the user's code.

    Attributes:
        values: The text of each field that applies and is not empty.
        errors: A message for each field that is wrong.
    """

    def __init__(self, typed: Mapping[str, str], workspace: Workspace, launches: Launches) -> None:
        self._workspace, self._launches, self.errors = workspace, launches, dict[str, str]()
        self.algorithm = typed.get("algorithm") or AUTO
        if self.algorithm not in (AUTO, *ALGORITHMS):
            raise InputError(
                f"The studio trains {', '.join(ALGORITHMS)}. Start your own algorithm in a terminal."
            )
        algorithm = ALGORITHMS.get(self.algorithm)
        self.takes_log = algorithm is None or algorithm.offline is not None
        self._settings_class = algorithm.settings if algorithm else Settings
        self._schema = _schema(self._settings_class) | (_schema(LogSettings) if self.takes_log else {})
        keys = [*(key for key in _OWN_FIELDS if key != "data" or self.takes_log), *self._schema]
        self.values = {key: text for key in keys if (text := typed.get(key, "").strip())}
        if "=" in (text := self.values.get("env_args", "")) and not text.startswith("{"):
            with contextlib.suppress(InputError, ValueError):  # Its error is then shown as it is typed.
                self.values["env_args"] = json.dumps(parse_assignments(_split_assignments(text)))
        for key, check in (("env", self._check_env), ("data", self._check_log), ("name", self._check_name)):
            try:
                check(self.values.get(key, ""))
            except InputError as error:
                self.errors[key] = str(error)
        self._check_settings()

    @property
    def main_fields(self) -> list[Field]:
        """The settings that most runs give."""
        return [self._field(key) for key in _MAIN]

    @property
    def groups(self) -> dict[str, list[Field]]:
        """The other settings, by heading."""
        groups: dict[str, list[Field]] = {heading: [] for heading in ("Learning", *_GROUPS)}
        for key in self._schema:
            if key not in _MAIN:
                heading = next(
                    (name for name, part in _GROUPS.items() if key in part.model_fields), "Learning"
                )
                groups[heading].append(self._field(key))
        return {heading: fields for heading, fields in groups.items() if fields}

    @functools.cached_property
    def default_name(self) -> str:
        """A name that no run has, from the algorithm and the environment."""
        source = self.values.get("env", "").rpartition(":")[2] or Path(self.values.get("data", "run")).stem
        stem = re.sub(r"[^\w.]+", "-", f"{self.algorithm}-{source[:60]}").lower()
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return next(
            name
            for name in names
            if not (self._launches.find(name) or (self._workspace.root / name).exists())
        )

    @property
    def name(self) -> str:
        """The name of the run."""
        return self.values.get("name") or self.default_name

    @property
    def arguments(self) -> list[str]:
        """The arguments of `whyrl` that train the run."""
        words = ["train", self.algorithm]
        for key, text in self.values.items():
            if key == "env":
                words += _option("--env", text) if "data" in self.values or text.startswith("-") else [text]
            elif key not in ("algorithm", "name"):
                words += _option(_FLAGS[key], text) if key in _FLAGS else ["--set", f"{key}={text}"]
        return [*words, *_option("--out", str(self._workspace.root / self.name))]

    def _field(self, key: str) -> Field:
        schema, preset = self._schema[key], {}
        if self.algorithm != AUTO:
            preset = find_preset(self.algorithm, preset_name(self.values.get("env", "")), None)
        is_chosen = key != "seed" if self.algorithm == AUTO else key in _chosen_by_spaces(self.algorithm)
        default = preset.get(key, "automatic" if is_chosen else schema.get("default"))
        kinds = [kind for kind in schema.get("anyOf", [schema]) if kind.get("type") != "null"]
        choices = [True, False] if kinds[0].get("type") == "boolean" else kinds[0].get("enum", [])
        return Field(
            key,
            schema.get("description", ""),
            as_text(default),
            [*map(as_text, choices)] if len(kinds) == 1 else [],
        )

    def _check_env(self, name: str) -> None:
        if not (name or "data" in self.values):
            raise InputError("Choose an environment" + (", or give a log." if self.takes_log else "."))
        if not user_code.is_code_name(name):
            if name:
                find_environment(declare_environment(name), {}).close()
        elif (file := name.rpartition(":")[0]).endswith(".py") and not Path(file).expanduser().is_file():
            raise InputError(f"There is no file {file}, seen from {Path.cwd()}.")

    def _check_log(self, log: str) -> None:
        algorithm = ALGORITHMS.get(self.algorithm)
        if not log and algorithm and algorithm.agent_class is None:
            raise InputError(f"{self.algorithm} learns from a log. Give its file.")
        if log and not Path(log).expanduser().exists():
            raise InputError(f"There is no file or folder {log}, seen from {Path.cwd()}.")

    def _check_name(self, name: str) -> None:
        if name:
            if require_plain_name(name).startswith(".") or len(name.encode(errors="replace")) > 200:
                raise InputError("A name may not begin with a dot, or be longer than 200 bytes.")
            if RunFolder(self._workspace.path(name)).run_json.exists():
                raise InputError(f"There is a run called {name} already, and a run is never overwritten.")

    def _check_settings(self) -> None:
        """Check each setting alone. The run checks how they go together, given the environment."""
        parsed: dict[str, Any] = {}
        for key in self.values.keys() & self._schema.keys():
            try:
                parsed |= (
                    {key: self.values[key]}
                    if key in TEXT_SETTINGS
                    else parse_assignments([f"{key}={self.values[key]}"])
                )
            except InputError as error:
                self.errors[key] = str(error)
        for model in (self._settings_class, LogSettings):
            try:
                validate_fields(
                    model, {key: parsed[key] for key in parsed if key in model.model_fields}, owner="train"
                )
            except SettingsError as error:
                self.errors |= {key: message for key, message in error.by_key.items() if key in parsed}


def as_text(value: Any) -> str:
    """Return a setting's value as a user would type it, which is "" for none."""
    return "" if value in (None, {}) else value if isinstance(value, str) else json.dumps(value)


@functools.cache
def _schema(settings_class: Any) -> dict[str, dict[str, Any]]:
    properties = settings_class.model_json_schema()["properties"]
    return {key: schema for key, schema in properties.items() if key not in (*_OWN_FIELDS, *NOT_TYPED)}


@functools.cache
def _chosen_by_spaces(name: str) -> set[str]:
    """Return the settings whose defaults an algorithm chooses once it has seen the environment's spaces."""
    algorithm, keys = ALGORITHMS[name], set[str]()
    for observations in (spaces.Box(0, 1, (4,)), spaces.Box(0, 255, (4, 84, 84), np.uint8)):
        for actions in (spaces.Discrete(2), spaces.Box(-1, 1, (1,))):
            with contextlib.suppress(InputError):  # It does not take such actions.
                keys.update(
                    algorithm.defaults_for(algorithm.make_spaces(observations, actions, algorithm.settings()))
                )
    return keys


def _split_assignments(text: str) -> list[str]:
    """Return the parts of a text such as "wind=2, size=[3, 4]"."""
    return re.split(r"[,\s]+(?=[A-Za-z_][\w.]*=)", text)


def _option(flag: str, text: str) -> list[str]:
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]
