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
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from whyrl.core.errors import InputError, describe_exception, did_you_mean
from whyrl.system.home import data_dir

CODE_SETTINGS = ("algorithm", "env", "encoder", "demonstrations")
"""The settings whose value may be a name of code."""

_IN_MEMORY = "<python>"  # stands for the module of an object that has no importable name
_BUILT_IN_PREFIXES = ("atari", "openspiel", "zoo", "mcts", "minimax", "bot")
_RUN_FILES = ("run.json", "checkpoint.safetensors")
# Every run records these, and nobody who writes a config file by hand gives them all.
_RECORDED_KEYS = {"changes", "start_from", "lograte", "env_timeout"}

_in_memory_objects: dict[str, Any] = {}
_allowed: set[str] = set()
_imported: set[str] = set()
_module_names: dict[Path, str] = {}  # a cache, since searching all of sys.modules takes milliseconds
_added_paths: list[str] = []  # the entries that this module has put on sys.path
_open_scopes: list[object] = []  # one for each `temporary_import_paths` block that is running, in any thread


class UntrustedCodeError(InputError):
    """A record names code that the user has not agreed to import."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def is_code_name(text: str) -> bool:
    """Return whether `text` names Python code, as opposed to a built-in such as atari:Pong."""
    return ":" in text and text.partition(":")[0].lower() not in _BUILT_IN_PREFIXES


def names_code_not_a_file(text: str) -> bool:
    """Return whether `text` names Python code, and is not the path of something that exists."""
    return is_code_name(text) and not Path(text).exists()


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
    """Trust code that the user has just given, as a name or an object, and return the name to save."""
    name = canonical(code) if isinstance(code, str) else _name_object(code)
    if not _is_in_memory(name):
        allow(name)
        with contextlib.suppress(OSError):  # With a read-only home, the next process asks again.
            marker = _marker_file(trust_id(name))
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(name + "\n", encoding="utf-8", errors="surrogateescape")
    return name


def declare_instance(instance: Any, *, defined_with: type) -> str:
    """Trust an object and return its name, looking for it among the globals of `defined_with`'s module.

    An instance, unlike a class, does not know the module that defines it.
    """
    module_name = defined_with.__module__
    module_globals = vars(sys.modules[module_name]) if module_name in sys.modules else {}
    for attribute, value in module_globals.items():
        if value is instance:
            return declare(f"{_importable_source(module_name)}:{attribute}")
    return declare(instance)


def allow(*names: object) -> None:
    """Let this process import names that came from a record, without trusting them permanently."""
    _allowed.update(name for name in names if isinstance(name, str))


def allow_settings(settings: Mapping[str, Any]) -> None:
    """Let this process import all the code that saved settings name."""
    allow(*(settings.get(key) for key in CODE_SETTINGS))


def require_trust(name: str) -> None:
    """Raise InputError unless the user has declared or allowed this name."""
    if _is_in_memory(name) or name in _allowed or _marker_file(trust_id(name)).exists():
        return
    source = name.rpartition(":")[0]
    if source.endswith(".py"):
        _require_file(Path(source))
    raise UntrustedCodeError(
        f"This run names code that you have not named before: {name!r}. Importing it runs it. "
        "If you trust it, add --allow-import (in Python: allow_import=True).",
        name,
    )


def resolve(name: str, *, expect: type | None = None) -> Any:
    """Return the object that a trusted name refers to.

    It must be an instance of `expect` or, by default, a class, a function, an environment or a model.
    """
    if name in _in_memory_objects:
        return _in_memory_objects[name]
    source, _, attribute = name.rpartition(":")
    if _is_in_memory(name) or (source == "__main__" and _get_dotted(sys.modules[source], attribute) is None):
        raise InputError(
            f"{attribute.partition('#')[0]} existed only in the Python process that trained this run. Give "
            "it again: --env file.py:Class on the command line, env= or encoder= in Python. "
            "For an algorithm: whyrl resume RUN --set algorithm=file.py:NAME."
        )
    module = import_module_of(name)
    code = _get_dotted(module, attribute)
    if code is None:
        raise InputError(f"{source} has no {attribute!r}.{did_you_mean(attribute, dir(module))}")
    if expect is not None and not isinstance(code, expect):
        raise InputError(f"{name} should be an instance of {expect.__name__}, not of {type(code).__name__}.")
    if expect is None and not (callable(code) or hasattr(code, "step") or hasattr(code, "predict")):
        raise InputError(f"{name} should be a class or a function, not a {type(code).__name__} object.")
    return code


@contextlib.contextmanager
def temporary_import_paths() -> Iterator[None]:
    """Keep the folders of the user's code on sys.path until the outermost such block ends.

    Inside the block, that code can import its neighbours lazily, and workers inherit the folders.
    """
    _open_scopes.append(object())
    try:
        yield
    finally:
        _open_scopes.pop()
        while _added_paths and not _open_scopes:
            with contextlib.suppress(ValueError):  # The user's code may have removed it.
                sys.path.remove(_added_paths.pop())


@temporary_import_paths()
def import_module_of(name: str) -> ModuleType:
    """Import and return the file or module of a trusted name."""
    require_trust(name)
    source = name.rpartition(":")[0]
    _imported.add(source)
    try:
        if source.endswith(".py"):
            return _import_file(Path(source).resolve())
        if _is_in_current_folder(source):
            _add_import_path(Path.cwd())
        return importlib.import_module(source)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not import {source}. {describe_exception(error)}") from error


def has_imported_code() -> bool:
    """Return whether this process has imported any of the user's code."""
    return bool(_imported)


def canonical(name: str) -> str:
    """Return the name with a local file's absolute path, so that it means the same from any folder."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"Write {name!r} as path/to/file.py:Name or module:Name.")
    if source.endswith(".py"):
        return f"{Path(source).expanduser().resolve()}:{attribute}"
    return f"{_local_file(source) or source}:{attribute}"


def origin(name: str) -> Path | None:
    """Return the file of a name, or else the location of its top-level package. This imports nothing."""
    source = name.rpartition(":")[0]
    location = os.path.realpath(source.replace("\0", "")) if source.endswith(".py") else _locate(source)
    return Path(location) if location else None


def trust_id(name: str) -> str:
    """Return the key under which a name is trusted, which differs for a module of that name elsewhere."""
    return _digest(f"{name}\n{origin(name) or ''}")


def trusted_name(key: str) -> str | None:
    """Return the name that this user declared under a `trust_id`, if there is one."""
    with contextlib.suppress(OSError):
        if re.fullmatch("[0-9a-f]{32}", key):
            return _marker_file(key).read_text(encoding="utf-8", errors="surrogateescape").removesuffix("\n")
    return None


def _is_in_memory(name: str) -> bool:
    return name.rpartition(":")[0] == _IN_MEMORY


def _require_file(path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113, since pathlib's raises on a name that is too long
        raise InputError(
            f"There is no file {path}. If a run recorded it there and it has moved, say where it is now: "
            "--env file.py:Class for an environment, --set encoder=file.py:Class for an encoder, or "
            "--set algorithm=file.py:NAME for an algorithm."
        )


def _get_dotted(module: ModuleType | None, attribute: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), attribute.split("."), module)


def _add_import_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it shadows no installed package.
        _added_paths.append(str(folder))


def _import_file(path: Path) -> ModuleType:
    _require_file(path)
    _add_import_path(path.parent)  # The file may import its neighbours.
    if imported := _find_imported(path):
        return imported
    name = path.stem if _locate(path.stem) == str(path) else f"whyrl_user_{_digest(str(path))}"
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


def _find_imported(path: Path) -> ModuleType | None:
    """Return the module of a file that has been imported already, under whatever name."""

    def is_from_path(name: str) -> bool:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        return isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path

    if not is_from_path(_module_names.get(path, "")):
        _module_names[path] = next(filter(is_from_path, list(sys.modules)), "")
    return sys.modules.get(_module_names[path])


def _name_object(code: Any) -> str:
    """Return an importable name for `code`, or else register it under one that is valid in this process."""
    module_name = getattr(code, "__module__", "")
    attribute = getattr(code, "__qualname__", None) or type(getattr(code, "unwrapped", code)).__name__
    if _get_dotted(sys.modules.get(module_name), attribute) is code:
        return f"{_importable_source(module_name)}:{attribute}"
    for name, registered in _in_memory_objects.items():
        if registered is code:
            return name
    name = f"{_IN_MEMORY}:{attribute}#{uuid.uuid4().hex[:8]}"
    _in_memory_objects[name] = code
    return name


def _importable_source(module_name: str) -> str:
    """Return the path of a module's file if another process must import it that way, or else its name."""
    if module_name == "__main__":
        return _guarded_script() or module_name
    if module_name.startswith("whyrl_user_"):
        return str(sys.modules[module_name].__file__)
    return _local_file(module_name) or module_name


def _guarded_script() -> str | None:
    """Return the path of the running script if it has a main guard. Without one, importing it would train."""
    path = Path(getattr(sys.modules["__main__"], "__file__", ""))
    is_guarded = path.suffix == ".py" and path.is_file() and re.search(rb"__name__\s*==", path.read_bytes())
    return str(path.resolve()) if is_guarded else None


def _local_file(module_name: str) -> str | None:
    """Return the path of a top-level module that is a single file and is not installed."""
    location = "" if "." in module_name else _locate(module_name)
    is_package = "site-packages" in location or location.endswith("__init__.py")
    return location if location.endswith(".py") and not is_package else None


def _is_in_current_folder(module_name: str) -> bool:
    """Return whether a module's top-level package lies in the current folder, and is not installed."""
    location = _locate(module_name)
    return bool(location) and location == _location_of(_find_in_current_folder(module_name))


def _locate(module_name: str) -> str:
    """Return where a top-level package lies, installed or in the current folder. This imports nothing."""
    top_level = module_name.partition(".")[0]
    if top_level == "__main__" or not top_level.isidentifier():
        return ""
    try:
        installed = importlib.util.find_spec(top_level)
    except ValueError:  # It is imported, but has no spec.
        installed = None
    return _location_of(installed or _find_in_current_folder(top_level))


def _find_in_current_folder(module_name: str) -> importlib.machinery.ModuleSpec | None:
    return importlib.machinery.PathFinder.find_spec(module_name.partition(".")[0], [str(Path.cwd())])


def _location_of(spec: importlib.machinery.ModuleSpec | None) -> str:
    locations = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    return next((str(Path(location).resolve()) for location in locations if location), "")


def _marker_file(key: str) -> Path:
    return data_dir() / "trusted" / key


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
