"""Finds and reads the runs, experiments and tournaments under some folders."""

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
from whyrl.experiments.report.log_section import read_log_run
from whyrl.experiments.report.pooling import EXPERIMENT_LABEL, pool_runs
from whyrl.experiments.report.run_data import RunData, read_run
from whyrl.runs.files import read_json, reading, require_known_format
from whyrl.runs.folder import RunFolder

_MAX_DEPTH = 6  # of nested folders


class ReportSources(NamedTuple):
    """Everything that a report covers."""

    runs: list[RunData]
    tournaments: dict[Path, dict[str, Any]]  # the contents of each tournament.json
    log_runs: list[dict[str, Any]]  # those with no score in an environment


def find_results(paths: Sequence[Path]) -> ReportSources:
    """Return the runs and tournaments in or below `paths`, each once. Raise InputError if there are none."""
    by_real_path = {folder.resolve(): folder for path in paths for folder in _walk(path, _MAX_DEPTH)}
    folders = list(by_real_path.values())
    runs = _read_experiment_runs(folders)
    log_runs = []
    for folder in folders:
        if _is_run(folder) and folder.resolve() not in runs:
            run = read_run(folder, {}, {})
            if not run.is_finished and (row := read_log_run(folder)):
                log_runs.append(row)
            else:
                runs[folder.resolve()] = run
    tournaments = {}
    for file in (folder / TOURNAMENT_FILE for folder in folders):
        if file.exists():
            tournaments[file] = read_json(file, max_bytes=MAX_FILE_BYTES)
            require_known_format(tournaments[file], file)
    if not (runs or tournaments or log_runs):
        raise InputError(f"There is no run, experiment or tournament in {', '.join(map(str, paths))}.")
    return ReportSources(pool_runs(list(runs.values())), tournaments, log_runs)


def _read_experiment_runs(folders: Sequence[Path]) -> dict[Path, RunData]:
    """Return the runs that the experiments among `folders` list, by their resolved paths."""
    experiments = {folder: ExperimentFolder(folder).read() for folder in folders}
    num_experiments = sum(1 for specs, _ in experiments.values() if specs)
    runs = {}
    for folder, (specs, record) in experiments.items():
        with reading(folder / EXPERIMENT_FILE):
            accepted = set(record.get("accepted_runs", ()))
        for spec in specs:
            labels = {key: value for key, value in spec.labels.items() if key != "env"}
            if not labels:
                labels = {"algorithm": Path(str(spec.settings.get("algorithm"))).name}
            if num_experiments > 1:  # Two experiments can use the same labels for different settings.
                labels = {EXPERIMENT_LABEL: str(folder)} | labels
            path = folder / spec.name
            runs[path.resolve()] = read_run(path, labels, spec.settings, edit_accepted=spec.name in accepted)
    return runs


def _walk(path: Path, depth: int) -> Iterator[Path]:
    """Yield a folder and those below it, but not those inside a run or an experiment."""
    yield path
    if depth == 0 or _is_run(path) or (path / EXPERIMENT_FILE).exists():
        return
    follow_links = depth == _MAX_DEPTH  # Deeper links could form a cycle.
    with contextlib.suppress(OSError):
        names = [entry.name for entry in os.scandir(path) if entry.is_dir(follow_symlinks=follow_links)]
        for name in sorted(names):
            if not name.startswith("."):
                yield from _walk(path / name, depth - 1)


def _is_run(path: Path) -> bool:
    return RunFolder(path).run_json.exists() or (path / FAILURE_FILE).exists()
