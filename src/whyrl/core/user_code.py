"""Names for the user's own code, and the rule for importing them.

A name is `/path/file.py:attribute` or `module:attribute`. Runs store names, and a stranger's run can
store any, so a name is imported only if this user has declared it before or allows it now.
"""

import contextlib
import hashlib
import importlib
import importlib.util
import re
import sys
import uuid
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from whyrl.core.errors import InputError, nearest, one_line
from whyrl.core.home import home

_IN_MEMORY = "<python>"
_NOT_MODULES = ("atari", "openspiel", "zoo", "mcts", "minimax", "bot")
_objects: dict[str, Any] = {}  # what has no importable name lives only as long as this process
_allowed: set[str] = set()


def is_code_name(text: str) -> bool:
    return ":" in text and text.partition(":")[0].lower() not in _NOT_MODULES


def declare(code: Any) -> str:
    """The lasting name of code that the user has just given, as a name or as the object itself."""
    name = _canonical(code) if isinstance(code, str) else _name_object(code)
    if not name.startswith(_IN_MEMORY):
        allow(name)
        with contextlib.suppress(OSError):  # With a read-only home, the next process asks again.
            marker = _marker(name)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(name + "\n", encoding="utf-8")
    return name


def allow(*names: object) -> None:
    """Lets this process import names that came from a run."""
    _allowed.update(name for name in names if isinstance(name, str))


def require_trust(name: str) -> None:
    if name not in _allowed and not name.startswith(_IN_MEMORY) and not _marker(name).exists():
        raise InputError(
            f"This run names code that you have not named before: {name!r}. Importing it runs it. "
            "If you trust it, add --allow-import (in Python: allow_import=True)."
        )


def resolve(name: str) -> Any:
    require_trust(name)
    return import_trusted(name)


def import_trusted(name: str) -> Any:
    """For a name that `require_trust` has passed, perhaps in the parent of this process."""
    if name in _objects:
        return _objects[name]
    place, _, attribute = name.rpartition(":")
    if place == _IN_MEMORY or (place == "__main__" and _look_up(sys.modules[place], attribute) is None):
        raise InputError(
            f"{attribute.partition('#')[0]} existed only in the Python process that trained this run. Give "
            "it again: --env file.py:Class on the command line, env= or encoder= in Python."
        )
    module = import_place(place)
    found = _look_up(module, attribute)
    if found is None:
        raise InputError(f"{place} has no {attribute!r}.{nearest(attribute, dir(module))}")
    if not callable(found):
        raise InputError(f"{name} should be a class or a function, not a {type(found).__name__} object.")
    return found


def import_place(place: str) -> ModuleType:
    try:
        if place.endswith(".py"):
            return _import_file(Path(place).resolve())
        _search_working_folder()
        return importlib.import_module(place)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not import {place}. {one_line(error)}") from error


def _look_up(module: ModuleType | None, attribute: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), attribute.split("."), module)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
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


def _canonical(name: str) -> str:
    """Local files get an absolute path, so that the name means the same from any folder."""
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise InputError(f"Write {name!r} as path/to/file.py:Name or module:Name.")
    if place.endswith(".py"):
        return f"{Path(place).expanduser().resolve()}:{attribute}"
    return f"{_local_file(place) or place}:{attribute}"


def _name_object(code: Any) -> str:
    module_name, attribute = getattr(code, "__module__", ""), getattr(code, "__qualname__", "function")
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
    """Where the top-level package lies. Looking it up imports nothing."""
    top_level = module_name.partition(".")[0]
    if top_level == "__main__" or not top_level.isidentifier():
        return ""
    _search_working_folder()
    try:
        spec = importlib.util.find_spec(top_level)
    except ValueError:
        spec = None
    places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
    return next((str(Path(place).resolve()) for place in places if place), "")


def _search_working_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _marker(name: str) -> Path:
    """Trust in a module is trust in the copy that was named, not in a namesake in another folder."""
    place = name.rpartition(":")[0]
    location = str(Path(place).resolve()) if place.endswith(".py") else _origin(place)
    return home() / "trusted" / _digest(f"{name}\n{location}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
