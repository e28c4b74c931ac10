"""Takes the user's files of code to nodes that do not share this machine's disk."""

import sys
from pathlib import Path
from typing import NamedTuple

from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError

_ACTOR_CODE = ("algorithm", "env", "encoder")


class UserFiles(NamedTuple):
    """The file or package that one setting names, with the modules that were imported from beside it."""

    setting: str
    name: str
    folder: Path
    contents: dict[Path, bytes]  # by their paths in the folder

    def install(self, scratch: Path) -> str:
        """Return the setting's value on this node, after copying the files if it lacks them as they are."""
        folder = self.folder
        if not all(
            (folder / path).is_file() and (folder / path).read_bytes() == text
            for path, text in self.contents.items()
        ):
            folder = scratch / self.setting
            for path, text in self.contents.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text)
        source, _, attribute = self.name.rpartition(":")
        if source.endswith(".py"):
            return f"{folder / Path(source).name}:{attribute}"
        sys.path.insert(0, str(folder))
        return self.name


def read_user_files(settings: Settings) -> list[UserFiles]:
    """Return the user's code that the settings name, except what is installed. It must have been imported."""
    found, values = [], settings.to_dict()
    for key in _ACTOR_CODE:
        if not (isinstance(name := values.get(key), str) and user_code.is_code_name(name)):
            continue
        if (origin := user_code.origin(name)) is None:
            raise InputError(
                f"Actors cannot import this {key}. Put it in a file, and name it as file.py:Name."
            )
        if not _is_installed(origin):
            folder = origin.parents[1] if origin.name == "__init__.py" else origin.parent
            files = {origin, *_imported_from(folder)} if origin.is_file() else _imported_from(folder)
            found.append(
                UserFiles(key, name, folder, {file.relative_to(folder): file.read_bytes() for file in files})
            )
    return found


def _imported_from(folder: Path) -> set[Path]:
    """Return the files of the modules that were found with `folder` on the import path."""
    files = set()
    for name in list(sys.modules):
        stem = folder.joinpath(*name.split("."))
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and Path(file).resolve() in (Path(f"{stem}.py"), stem / "__init__.py"):
            files.add(Path(file).resolve())
    return files


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
