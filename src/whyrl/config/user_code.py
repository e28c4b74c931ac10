"""The trust gate: the one place where a name becomes imported code.

A name is `/path/file.py:attribute` or `module:attribute`. It comes either from the user, who typed it or
wrote it in a config file, or from a record that whyrl wrote, such as a run, which may be a stranger's. Only
the first kind goes through `declare`. `resolve` and `import_module_of` import nothing that has not been
declared by this user or allowed in this process.
"""

import contextlib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import uuid
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from whyrl.core.errors import InputError, describe_exception, did_you_mean
from whyrl.system.home import data_dir

_IN_MEMORY = "<python>"
_NOT_MODULES = ("atari", "openspiel", "zoo", "mcts", "minimax", "bot")
_RUN_FILES = ("run.json", "checkpoint.safetensors")
# Every run records these, and nobody who writes a config file by hand gives them all.
_RECORDED_KEYS = {"changes", "start_from", "lograte", "env_timeout"}

_objects: dict[str, Any] = {}  # what has no importable name lives only as long as this process
_allowed: set[str] = set()


def is_code_name(text: str) -> bool:
    return ":" in text and text.partition(":")[0].lower() not in _NOT_MODULES


def is_record(path: Path, data: Mapping[str, Any]) -> bool:
    """Return whether a file given as a config is part of a run, whose names may be a stranger's."""
    folder = path.resolve().parent
    return (
        "format_version" in data
        or data.keys() >= _RECORDED_KEYS
        or path.name.lower() == "run.json"
        or any((folder / name).exists() for name in _RUN_FILES)
    )


def declare(code: Any) -> str:
    """Trust code that the user has just given, as a name or an object, and return its lasting name."""
    name = canonical(code) if isinstance(code, str) else _name_object(code)
    if not _is_in_memory(name):
        allow(name)
        with contextlib.suppress(OSError):  # With a read-only home, the next process asks again.
            marker = _marker(trust_id(name))
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(name + "\n", encoding="utf-8", errors="surrogateescape")
    return name


def allow(*names: object) -> None:
    """Let this process import names that came from a record, without trusting them for good."""
    _allowed.update(name for name in names if isinstance(name, str))


def require_trust(name: str) -> None:
    """Raise InputError unless the user has declared or allowed this name."""
    if _is_in_memory(name) or name in _allowed or _marker(trust_id(name)).exists():
        return
    place = name.rpartition(":")[0]
    if place.endswith(".py"):
        _require_file(Path(place))
    raise InputError(
        f"This run names code that you have not named before: {name!r}. Importing it runs it. "
        "If you trust it, add --allow-import (in Python: allow_import=True)."
    )


def resolve(name: str) -> Any:
    """Return the class, function or object of a trusted name."""
    if name in _objects:
        return _objects[name]
    place, _, attribute = name.rpartition(":")
    if _is_in_memory(name) or (place == "__main__" and _look_up(sys.modules[place], attribute) is None):
        raise InputError(
            f"{attribute.partition('#')[0]} existed only in the Python process that trained this run. Give "
            "it again: --env file.py:Class on the command line, env= or encoder= in Python."
        )
    module = import_module_of(name)
    found = _look_up(module, attribute)
    if found is None:
        raise InputError(f"{place} has no {attribute!r}.{did_you_mean(attribute, dir(module))}")
    if not (callable(found) or hasattr(found, "step")):
        raise InputError(f"{name} should be a class or a function, not a {type(found).__name__} object.")
    return found


def import_module_of(name: str) -> ModuleType:
    """Import the file or module of a trusted name."""
    require_trust(name)
    place = name.rpartition(":")[0]
    try:
        if place.endswith(".py"):
            return _import_file(Path(place).resolve())
        if _find_installed(place) is None and _origin(place):
            sys.path.append(str(Path.cwd()))  # The user has named a package that lies in this folder.
        return importlib.import_module(place)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not import {place}. {describe_exception(error)}") from error


def canonical(name: str) -> str:
    """Return the name with a local file's absolute path, so that it means the same from any folder."""
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise InputError(f"Write {name!r} as path/to/file.py:Name or module:Name.")
    if place.endswith(".py"):
        return f"{Path(place).expanduser().resolve()}:{attribute}"
    return f"{_local_file(place) or place}:{attribute}"


def origin(name: str) -> Path | None:
    """Return the file of a name, or else where its top-level package lies. This imports nothing."""
    place = name.rpartition(":")[0]
    location = os.path.realpath(place.replace("\0", "")) if place.endswith(".py") else _origin(place)
    return Path(location) if location else None


def trust_id(name: str) -> str:
    """Return the key under which a name is trusted: the copy that was named, not a namesake elsewhere."""
    return _digest(f"{name}\n{origin(name) or ''}")


def trusted_name(key: str) -> str | None:
    """Return the name that this user declared under a `trust_id`, if they did."""
    with contextlib.suppress(OSError):
        if re.fullmatch("[0-9a-f]{32}", key):
            return _marker(key).read_text(encoding="utf-8", errors="surrogateescape").removesuffix("\n")
    return None


def _is_in_memory(name: str) -> bool:
    return name.rpartition(":")[0] == _IN_MEMORY


def _require_file(path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113, since pathlib's raises on a name that is too long
        raise InputError(
            f"There is no file {path}. If it has moved since a run recorded it, say where it is now: "
            "--env file.py:Class for an environment, or --set encoder=file.py:Class for an encoder."
        )


def _look_up(module: ModuleType | None, attribute: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), attribute.split("."), module)


def _import_file(path: Path) -> ModuleType:
    _require_file(path)
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path:
            return module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import its neighbours.
    name = path.stem if _origin(path.stem) == str(path) else f"whyrl_user_{_digest(str(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _name_object(code: Any) -> str:
    module_name, attribute = getattr(code, "__module__", ""), getattr(code, "__qualname__", None)
    attribute = attribute or type(getattr(code, "unwrapped", code)).__name__
    module = sys.modules.get(module_name)
    if _look_up(module, attribute) is not code:
        name = next((name for name, known in _objects.items() if known is code), None)
        name = name or f"{_IN_MEMORY}:{attribute}#{uuid.uuid4().hex[:8]}"
        _objects[name] = code
        return name
    if module_name == "__main__":
        return f"{_guarded_script(module) or module_name}:{attribute}"
    return f"{_local_file(module_name) or module_name}:{attribute}"


def _guarded_script(module: ModuleType | None) -> Path | None:
    """Importing a script that has no main guard would start its training again."""
    path = Path(getattr(module, "__file__", ""))
    guarded = path.suffix == ".py" and path.is_file() and re.search(rb"__name__\s*==", path.read_bytes())
    return path.resolve() if guarded else None


def _local_file(module_name: str) -> str | None:
    origin = "" if "." in module_name else _origin(module_name)
    installed = "site-packages" in origin or origin.endswith("__init__.py")
    return origin if origin.endswith(".py") and not installed else None


def _origin(module_name: str) -> str:
    """Return where a top-level package lies, installed or in the current folder. This imports nothing."""
    top_level = module_name.partition(".")[0]
    if top_level == "__main__" or not top_level.isidentifier():
        return ""
    spec = _find_installed(top_level) or importlib.machinery.PathFinder.find_spec(
        top_level, [str(Path.cwd())]
    )
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    return next((str(Path(place).resolve()) for place in places if place), "")


def _find_installed(module_name: str) -> importlib.machinery.ModuleSpec | None:
    try:
        return importlib.util.find_spec(module_name.partition(".")[0])
    except ValueError:
        return None


def _marker(key: str) -> Path:
    return data_dir() / "trusted" / key


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
