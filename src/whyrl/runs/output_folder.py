"""A folder of outputs, in which only unedited files that whyrl wrote are replaced."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from whyrl.runs.files import read_json, reading, write_bytes, write_json


class Manifest:
    """The file that lists the SHA-256 of each output that whyrl wrote beside it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def digests(self) -> set[str] | None:
        """Return the listed digests, or None if there is no manifest."""
        if not self._path.exists():
            return None
        with reading(self._path):
            return set(read_json(self._path)["sha256"])

    def replace_files(self, old: Mapping[str, str], files: Mapping[str, bytes]) -> None:
        """Write `files` by name, and remove the rest of `old`, which has earlier files' digests by name."""
        folder = self._path.parent
        new = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        # If the process is killed, old and new files remain, so the manifest first lists both.
        write_json(self._path, {"sha256": [*old.values(), *new.values()]})
        for name in old.keys() - new.keys():
            (folder / name).unlink()
        for name, content in files.items():
            write_bytes(folder / name, content)
        write_json(self._path, {"sha256": list(new.values())})


def file_digest(file: Path) -> str | None:
    """Return a plain file's SHA-256, or None for a link or a folder."""
    if file.is_symlink() or not file.is_file():
        return None
    with reading(file), file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
