"""The runs and tournaments in some folders."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError
from whyrl.experiments.folder import (
    EXPERIMENT_FILE,
    FAILURE_FILE,
    MAX_FILE_BYTES,
    TOURNAMENT_FILE,
    ExperimentFolder,
)
from whyrl.experiments.report.pooling import EXPERIMENT, pool_runs
from whyrl.experiments.report.run_data import RunData, read_run
from whyrl.runs.files import read_json, reading, require_known_format
from whyrl.runs.folder import RunFolder

_DEEPEST = 6  # folders


class ReportSources(NamedTuple):
    entries: list[RunData]
    tournaments: dict[Path, dict[str, Any]]


def find_results(paths: Sequence[Path]) -> ReportSources:
    folders = list(
        {folder.resolve(): folder for path in paths for folder in _folders(path, _DEEPEST)}.values()
    )
    experiments = {
        folder: ExperimentFolder(folder).read() for folder in folders if (folder / EXPERIMENT_FILE).exists()
    }
    several = sum(bool(cells) for cells, _ in experiments.values()) > 1
    entries, tournaments = {}, {}
    for folder, (cells, record) in experiments.items():
        with reading(folder / EXPERIMENT_FILE):
            accepted = set(record.get("accepted_runs", ()))
        # Two experiments can have the same labels for other settings.
        whose = {EXPERIMENT: str(folder)} if several else {}
        for cell in cells:
            labels = {key: value for key, value in cell.labels.items() if key != "env"}
            labels = whose | (labels or {"algorithm": cell.settings.get("algorithm")})
            entries[(folder / cell.name).resolve()] = read_run(
                folder / cell.name, labels, cell.settings, edit_accepted=cell.name in accepted
            )
    loose = [folder for folder in folders if _is_run(folder) and folder.resolve() not in entries]
    for file in (folder / TOURNAMENT_FILE for folder in folders if (folder / TOURNAMENT_FILE).exists()):
        tournaments[file] = read_json(file, max_bytes=MAX_FILE_BYTES)
        require_known_format(tournaments[file], file)
    found = ReportSources(
        pool_runs([*entries.values(), *(read_run(path, {}, {}) for path in loose)]), tournaments
    )
    if not any(found):
        raise InputError(f"There is no run, experiment or tournament in {', '.join(map(str, paths))}.")
    return found


def _folders(path: Path, depth: int) -> Iterator[Path]:
    yield path
    if depth and not (_is_run(path) or (path / EXPERIMENT_FILE).exists()):
        with contextlib.suppress(OSError):
            inner = [
                entry.name for entry in os.scandir(path) if entry.is_dir(follow_symlinks=depth == _DEEPEST)
            ]
            for name in sorted(name for name in inner if not name.startswith(".")):
                yield from _folders(path / name, depth - 1)


def _is_run(path: Path) -> bool:
    return RunFolder(path).run_json.exists() or (path / FAILURE_FILE).exists()
