"""The runs and tournaments in some folders, and what sets each run apart."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.catalog import score_caveat
from whyrl.core.errors import InputError
from whyrl.experiments.cells import title_of
from whyrl.experiments.folder import FAILURE, LARGEST_FILE, LIST, TOURNAMENT, ExperimentFolder
from whyrl.experiments.outcome import Outcome, outcome_of
from whyrl.runs.files import read_json, require_known_format
from whyrl.runs.folder import RunFolder
from whyrl.training.configuration import BY_MACHINE

_DEEPEST = 6  # folders
_NO_LABEL = (*BY_MACHINE, "seed", "env", "algorithm", "debug", "lograte", "render", "give_up_below")


class Entry(NamedTuple):
    """One run."""

    path: Path
    env: str
    labels: dict[str, Any]
    seed: Any
    outcome: Outcome
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        return title_of(self.labels)

    def curve(self) -> np.ndarray:
        """[step, train_seconds, evaluation] by points."""
        points = []
        with contextlib.suppress(OSError), RunFolder(self.path).metrics.open("rb") as lines:
            for line in lines:
                if b"eval_return" in line:
                    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
                        row = json.loads(line)
                        points.append([float(row[key]) for key in ("step", "train_seconds", "eval_return")])
        found = np.reshape(points, (-1, 3))
        return found[np.isfinite(found).all(1)].T


class Findings(NamedTuple):
    entries: list[Entry]
    tournaments: dict[Path, dict[str, Any]]


def find(paths: Sequence[Path]) -> Findings:
    for path in paths:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
    folders = list(
        {folder.resolve(): folder for path in paths for folder in _folders(path, _DEEPEST)}.values()
    )
    experiments = {
        folder: ExperimentFolder(folder).read()[0] for folder in folders if (folder / LIST).exists()
    }
    entries, tournaments = {}, {}
    for folder, cells in experiments.items():
        # Two experiments can have the same labels for other settings.
        whose = {"experiment": str(folder)} if sum(map(bool, experiments.values())) > 1 else {}
        for cell in cells:
            labels = {key: value for key, value in cell.labels.items() if key != "env"}
            labels = whose | (labels or {"algorithm": cell.settings.get("algorithm")})
            entries[(folder / cell.name).resolve()] = _entry(folder / cell.name, labels, cell.settings)
    loose = [folder for folder in folders if _is_run(folder) and folder.resolve() not in entries]
    for file in (folder / TOURNAMENT for folder in folders if (folder / TOURNAMENT).exists()):
        tournaments[file] = read_json(file, most_bytes=LARGEST_FILE)
        require_known_format(tournaments[file], file)
    found = Findings(
        [*entries.values(), *_labelled([_entry(folder, {}, {}) for folder in loose])], tournaments
    )
    if not any(found):
        raise InputError(f"There is no run, experiment or tournament in {', '.join(map(str, paths))}.")
    return found


def _folders(path: Path, depth: int) -> Iterator[Path]:
    yield path
    if depth and not (_is_run(path) or (path / LIST).exists()):
        with contextlib.suppress(OSError):
            inner = [
                entry.name for entry in os.scandir(path) if entry.is_dir(follow_symlinks=depth == _DEEPEST)
            ]
            for name in sorted(name for name in inner if not name.startswith(".")):
                yield from _folders(path / name, depth - 1)


def _is_run(path: Path) -> bool:
    return RunFolder(path).record.exists() or (path / FAILURE).exists()


def _entry(path: Path, labels: dict[str, Any], planned: dict[str, Any]) -> Entry:
    outcome, settings = outcome_of(path)
    settings = settings or planned
    env = str(settings.get("env", "?"))
    with contextlib.suppress(InputError, TypeError, AttributeError):
        env = f"{env} {score_caveat(env, settings.get('env_args', {}))}".rstrip()
    return Entry(path, env, labels, settings.get("seed"), outcome, settings)


def _labelled(entries: Sequence[Entry]) -> list[Entry]:
    """By algorithm, and by the settings that differ between its runs in one environment."""
    values: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for entry in entries:
        for key, value in entry.settings.items():
            values[str(entry.settings.get("algorithm")), entry.env, key].add(repr(value))
    differing = {(algorithm, key) for (algorithm, _, key), seen in values.items() if len(seen) > 1}
    labelled = []
    for entry in entries:
        algorithm = str(entry.settings.get("algorithm", "?"))
        own = {k: v for k, v in entry.settings.items() if (algorithm, k) in differing and k not in _NO_LABEL}
        labelled.append(entry._replace(labels={"algorithm": algorithm} | own))
    return labelled
