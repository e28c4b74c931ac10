"""The folder that the studio shows. Every path that comes from an address or from a run is checked here."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyrl.core.errors import InputError, short_repr


class Workspace:
    """A folder of runs, which need not exist yet. A *name* is a path relative to it, with forward slashes."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file. Give a folder of runs.")
        self.root, self.real_root = root, root.resolve()

    def contains(self, path: str | Path) -> bool:
        """Return whether a path leads to a place inside the folder, after any links."""
        return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(self.real_root)

    def path(self, name: str) -> Path:
        """Return the path of a name, or raise InputError if it leads out of the folder."""
        if Path(name).anchor or ".." in Path(name).parts or not self.contains(self.root / name):
            raise InputError(f"{short_repr(name)} is outside {self.root}, and the studio stays inside it.")
        return self.root / name

    def folder(self, name: str) -> Path:
        """Return the path of an existing folder, after checking everything in it as `require_plain` does."""
        if not os.path.isdir(path := self.path(name)):  # noqa: PTH112, since pathlib's raises on a long name
            raise InputError(f"There is no folder {short_repr(name)} in {self.root}.")
        for parent, folders, files in os.walk(path):
            for entry in (*folders, *files):
                self.require_plain(os.path.join(parent, entry))  # noqa: PTH118, which is many times as quick
        return path

    def require_plain(self, path: str | Path) -> None:
        """Raise InputError for a link that leads out of the folder, or a pipe, which could block."""
        with contextlib.suppress(OSError):  # Reading it will say what is wrong.
            if stat.S_ISLNK(mode := os.lstat(path).st_mode):
                if not self.contains(path):
                    raise InputError(
                        f"{path} is a link that leads out of {self.root}, and the studio stays inside it."
                    )
                mode = Path(path).stat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise InputError(f"{path} is not an ordinary file.")

    @property
    def own_folder(self) -> Path:
        """The hidden folder for the studio's own files."""
        return self.path(".studio")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder, which is removed afterwards."""
        self.own_folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.own_folder) as folder:
            yield Path(folder)
