"""An experiment's folder: its list of runs, which lie in it under names of their own."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError
from whyrl.core.version import FORMAT_VERSION
from whyrl.experiments.planner import RunSpec, settings_hash
from whyrl.runs.files import read_json, reading, require_known_format, write_json
from whyrl.runs.folder import require_plain_name
from whyrl.runs.locks import locked

EXPERIMENT_FILE, TOURNAMENT_FILE, FAILURE_FILE = "experiment.json", "tournament.json", "failure.txt"
MAX_FILE_BYTES = 2**28  # bytes


class ExperimentFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._list = path, path / EXPERIMENT_FILE

    def read(self) -> tuple[list[RunSpec], dict[str, Any]]:
        """Its runs, and all else that was recorded. A folder with no experiment has neither."""
        if not self._list.exists():
            return [], {}
        record = read_json(self._list, max_bytes=MAX_FILE_BYTES)
        require_known_format(record, self._list)
        with reading(self._list):
            cells = [
                RunSpec(require_plain_name(run["name"]), {**run["labels"]}, {**run["settings"]})
                for run in record["runs"]
            ]
        return cells, record

    def reconciled(self, cells: Sequence[RunSpec], *, identity: str) -> list[RunSpec]:
        """`cells` under the names that they already have here. A job may gain runs, but lose or alter none.

        `identity` stands for all of a job that its runs do not show.
        """
        old, record = self.read()
        names = {settings_hash(cell.settings): cell.name for cell in old}
        new = {settings_hash(cell.settings): cell for cell in cells}
        if len(new) < len(cells):
            twin = next(cell for cell in cells if new[settings_hash(cell.settings)] is not cell)
            raise InputError(f"{twin.title} and {new[settings_hash(twin.settings)].title} are the same run.")
        lost = [cell for cell in old if settings_hash(cell.settings) not in new and not identity]
        if lost or record.get("identity", identity) != identity:
            raise InputError(
                f"{self.path} holds the results of another job{_difference(lost, cells)}. "
                "Results are never mixed: choose another --out, or put the job back as it was."
            )
        return [cell._replace(name=names.get(key, cell.name)) for key, cell in new.items()]

    def require_no_tournament(self) -> None:
        if (self.path / TOURNAMENT_FILE).exists():
            raise InputError(
                f"{self.path} already holds a {TOURNAMENT_FILE}, which is never overwritten. Choose another --out."
            )

    def write(self, cells: Sequence[RunSpec], **entries: Any) -> None:
        runs = [{"name": cell.name, "labels": cell.labels, "settings": cell.settings} for cell in cells]
        write_json(self._list, {"format_version": FORMAT_VERSION, **entries, "runs": runs})

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path, busy_message=f"Another process is running the job in {self.path}. Wait for it."
        )


def _difference(lost: Sequence[RunSpec], cells: Sequence[RunSpec]) -> str:
    if not lost:
        return ""
    old = lost[0]
    alike = (
        cell
        for cell in cells
        if (cell.labels, cell.settings["seed"]) == (old.labels, old.settings.get("seed"))
    )
    if (new := next(alike, None)) is None:
        return f", with {len(lost):,} runs that this one lacks, such as {old.name}"
    key = next(key for key in old.settings | new.settings if old.settings.get(key) != new.settings.get(key))
    return f", in which {key} was {old.settings.get(key, 'unset')} and not {new.settings.get(key, 'unset')}"
