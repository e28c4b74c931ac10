"""The settings in a policy file. People share these files, so they hold no paths and no private arguments."""

import contextlib
from pathlib import Path, PureWindowsPath
from typing import Any

from whyrl.catalog import preset_name
from whyrl.config import user_code
from whyrl.config.constructor_args import WITHHELD
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.envs.games import openspiel
from whyrl.runs.folder import RunFolder

_CODE_KEYS = ("env", "encoder")


def redacted_header(settings: Settings, run_id: str | None) -> dict[str, Any]:
    """Return the entries of a policy file's header that describe its settings.

    A file of code is named without its folder, beside the key under which its author trusts it.
    """
    data: dict[str, Any] = settings.to_dict() | {"start_from": None}
    names = {key: data[key] for key in _CODE_KEYS if _is_in_file(data[key])}
    data |= {key: _without_folder(name) for key, name in names.items()}
    if not (preset_name(settings.env) or settings.env.startswith(openspiel.PREFIX)):
        data["env_args"] = dict.fromkeys(settings.env_args, WITHHELD)
    else:  # A built-in's arguments shape its board or its physics, which acting needs.
        data["env_args"] = {
            key: WITHHELD if _is_path(value) else value for key, value in settings.env_args.items()
        }
    return {
        "settings": data,
        "run_id": run_id,
        "trust_ids": {key: user_code.trust_id(name) for key, name in names.items()},
    }


def with_private_settings(settings: Settings, header: dict[str, Any], path: Path) -> Settings:
    """Return a policy's settings with what its file leaves out, as far as this user has that."""
    with contextlib.suppress(InputError):
        own, record = RunFolder(path.resolve().parent.parent).read()
        if header.get("run_id") and record.get("id") == header["run_id"]:
            private = {key: getattr(own, key) for key in (*_CODE_KEYS, "env_args", "start_from")}
            return settings.model_copy(update=private)
    names = {
        key: user_code.trusted_name(trust_id) or user_code.canonical(getattr(settings, key))
        for key, trust_id in header.get("trust_ids", {}).items()
        if key in _CODE_KEYS
    }
    return settings.model_copy(update=names)


def _is_in_file(name: str | None) -> bool:
    return name is not None and name.rpartition(":")[0].endswith(".py")


def _without_folder(name: str) -> str:
    place, _, attribute = name.rpartition(":")
    return f"{PureWindowsPath(place).name}:{attribute}"  # It splits at either kind of slash.


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and bool(PureWindowsPath(value).root)
