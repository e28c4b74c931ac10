"""Keeping paths and private arguments out of the files that people share."""

import contextlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from whyrl.catalog.environments import is_built_in
from whyrl.config import user_code
from whyrl.config.constructor_args import WITHHELD
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.migrations import migrate_settings

_TRAINING_INPUTS = ("start_from", "demonstrations", "data")  # files that acting does not need
_CREDENTIAL_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|COOKIE|(KEY|PASS|PWD|AUTH)(_|$)", re.IGNORECASE)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]+@")


def looks_like_credential(name: str, value: str) -> bool:
    """Return whether a named value may be a secret, going by its name or by a login inside a URL."""
    return bool(_CREDENTIAL_NAME.search(name) or _URL_WITH_LOGIN.search(value))


def withhold_secrets(
    arguments: Mapping[str, Any], placeholder: Callable[[Any], str] = lambda _: WITHHELD
) -> dict[str, Any]:
    """Return arguments with the `placeholder` of each value that looks like a secret, at any depth."""

    def shown(name: str, value: Any) -> Any:
        if not looks_like_credential(name, ""):
            if isinstance(value, Mapping):
                return withhold_secrets(value, placeholder)
            if isinstance(value, list | tuple):
                return [shown(name, entry) for entry in value]
        return placeholder(value) if looks_like_credential(name, str(value)) else value

    return {name: shown(str(name), value) for name, value in arguments.items()}


def redacted_header(settings: Settings, run_id: str | None) -> dict[str, Any]:
    """Return the entries of a policy file's header that describe its settings.

    A file of code is named without its folder. Its trust id lets its author find the full path again.
    """
    data: dict[str, Any] = settings.to_dict()
    data |= dict.fromkeys(data.keys() & _TRAINING_INPUTS)
    code_files = {key: data[key] for key in user_code.CODE_SETTINGS if _names_a_file(data.get(key))}
    data |= {key: _without_folder(name) for key, name in code_files.items()}
    if is_built_in(settings.env):
        # The arguments of a built-in environment shape its board or its physics, which acting needs.
        data["env_args"] = {
            key: WITHHELD if _is_absolute_path(value) else value for key, value in settings.env_args.items()
        }
    else:
        data["env_args"] = dict.fromkeys(settings.env_args, WITHHELD)
    return {
        "settings": data,
        "run_id": run_id,
        "trust_ids": {key: user_code.trust_id(name) for key, name in code_files.items()},
    }


def recover_redacted_settings(header: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the settings that were redacted from the policy file at `path`, as far as they can be found.

    They come from the run that the file lies in. For a file on its own, or an algorithm that is not where the
    run says, code is looked up among what this user has trusted, and otherwise in the current folder.
    Nothing is imported.
    """
    with reading(path):
        code_files = {
            key: user_code.trusted_name(trust_id) or user_code.canonical(header["settings"][key])
            for key, trust_id in header.get("trust_ids", {}).items()
            if key in user_code.CODE_SETTINGS
        }
    folder = RunFolder(path.resolve().parent.parent)
    with contextlib.suppress(InputError), reading(folder.run_json):
        record = folder.read_record()
        if header.get("run_id") and record.get("id") == header["run_id"]:
            data = migrate_settings(record["settings"], record["format_version"])
            keys = {*user_code.CODE_SETTINGS, *_TRAINING_INPUTS, "env_args"}
            private = {key: data[key] for key in keys & data.keys()}
            if "algorithm" in code_files and _is_missing_file(data["algorithm"]):
                private["algorithm"] = code_files["algorithm"]
            return private
    return code_files


def _names_a_file(name: str | None) -> bool:
    return name is not None and name.rpartition(":")[0].endswith(".py")


def _is_missing_file(name: str) -> bool:
    return _names_a_file(name) and not Path(name.rpartition(":")[0]).is_file()


def _without_folder(name: str) -> str:
    file, _, attribute = name.rpartition(":")
    return f"{PureWindowsPath(file).name}:{attribute}"  # PureWindowsPath splits at either kind of slash.


def _is_absolute_path(value: Any) -> bool:
    return isinstance(value, str) and bool(PureWindowsPath(value).root)
