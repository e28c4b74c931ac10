"""The folder of an audit: its page, its JSON and its rules."""

import json
import os
import time
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError
from whyrl.runs.files import require_writable
from whyrl.runs.output_folder import Manifest, file_digest
from whyrl.runs.trained_agent import run_folder_of


class AuditFolder:
    """An audit's folder. Raises InputError if it cannot be written, or if a user's file would be lost."""

    def __init__(self, path: Path) -> None:
        require_writable(path, is_folder=True)
        self.page, self.json, self.rules = path / "audit.html", path / "audit.json", path / "rules.py"
        self._manifest = Manifest(path / ".whyrl-audit.json")
        self._replaceable_files()

    @staticmethod
    def choose(out: str | os.PathLike[str] | None, player: object) -> "AuditFolder":
        """Return the folder `out`, or one inside the player's run, or else a new one in audits/."""
        if out is not None:
            return AuditFolder(Path(out))
        if run := run_folder_of(player):
            is_below = run.path.is_relative_to(Path.cwd())
            return AuditFolder((run.path.relative_to(Path.cwd()) if is_below else run.path) / "audit")
        return AuditFolder(Path("audits", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"))

    def write(self, page: str, data: dict[str, Any], rules: str | None) -> None:
        """Write the files, and remove what is left of an earlier audit."""
        texts = {self.page: page, self.json: json.dumps(data, indent=2) + "\n", self.rules: rules}
        files = {path.name: text.encode(errors="replace") for path, text in texts.items() if text is not None}
        self._manifest.replace_files(self._replaceable_files(), files)

    def _replaceable_files(self) -> dict[str, str]:
        written, replaceable = self._manifest.digests() or set(), {}
        for file in filter(os.path.lexists, (self.page, self.json, self.rules)):
            digest = file_digest(file)
            if digest is None or digest not in written:
                raise InputError(
                    f"The audit would overwrite {file}, which whyrl did not write or which has been "
                    "edited since. "
                    "Move that file, or choose another --out."
                )
            replaceable[file.name] = digest
        return replaceable
