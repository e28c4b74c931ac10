"""Finds the runs and experiments under the folder, and says how each stands. It imports no user's code."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from whyrl.core.errors import InputError
from whyrl.experiments.folder import EXPERIMENT_FILE, FAILURE_FILE, TOURNAMENT_FILE, ExperimentFolder
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import read_latest_metrics
from whyrl.runs.migrations import rename_settings
from whyrl.studio.launches import Launch, Launches
from whyrl.studio.workspace import Workspace

STARTING, TRAINING, FINISHED, STOPPED, FAILED, DAMAGED = STATUSES = (
    "starting",
    "training",
    "finished",
    "stopped",
    "failed",
    "damaged",
)
_MAX_DEPTH, _MAX_FOLDERS = 6, 100_000
_RUN_FILES = {"run.json", "checkpoint.safetensors", "metrics.jsonl", FAILURE_FILE}
_MAX_MESSAGE_BYTES = 20_000


@dataclass(frozen=True)
class RunSummary:
    """One run, in whatever state it is."""

    name: str
    status: str
    modified: float = 0.0
    message: str = ""  # why it has failed, or what is wrong with its files
    score: float | None = None  # the final one, or else the latest evaluation
    steps: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)  # its run.json, which is empty if it is unreadable

    @property
    def algorithm(self) -> str:
        """The algorithm, without the folder of a user's file."""
        return Path(str(self.settings.get("algorithm", ""))).name

    @property
    def source(self) -> str:
        """The environment or else the log, without its folder."""
        source = str(self.settings.get("env") or self.settings.get("data") or "")
        return Path(source).name if Path(source).is_absolute() else source

    @property
    def is_active(self) -> bool:
        """Whether a process is at work on it."""
        return self.status in (STARTING, TRAINING)


class ExperimentSummary(NamedTuple):
    """An experiment or a tournament. Its runs are those whose names begin with its own."""

    name: str
    planned: int  # runs
    message: str = ""


class Summaries:
    """Reads the folder. A file is parsed again only when it has changed."""

    def __init__(self, workspace: Workspace, launches: Launches) -> None:
        self._workspace, self._launches = workspace, launches
        self._runs: dict[str, tuple[object, RunSummary]] = {}
        self._experiments: dict[str, tuple[object, ExperimentSummary]] = {}

    def under(self, name: str = ".") -> tuple[list[RunSummary], list[ExperimentSummary]]:
        """Return the runs and the experiments in and below a folder."""
        runs, experiments, launches = {}, [], self._launches.all()
        for each, entries in self._walk(name):
            if entries is None or entries & _RUN_FILES:
                runs[each] = self._summarize(each, launches.get(each))
            elif entries & {EXPERIMENT_FILE, TOURNAMENT_FILE}:
                experiments.append(self._experiment(each))
        for each in launches.keys() - runs.keys() if name == "." else ():
            if launches[each].process or launches[each].error():
                runs[each] = self._summarize(each, launches[each])
        return list(runs.values()), experiments

    def of(self, name: str) -> RunSummary:
        """Return the summary of one run, or raise InputError if there is none of that name."""
        path, launch = self._workspace.path(name), self._launches.find(name)
        if not (launch or any(os.path.lexists(path / file) for file in _RUN_FILES)):
            raise InputError(f"There is no run {name} in {self._workspace.root}.")
        return self._summarize(name, launch)

    def _walk(self, top: str) -> Iterator[tuple[str, set[str] | None]]:
        """Yield each folder's name with its entries, which are None if it cannot be looked into."""
        self._workspace.path(top)
        pending, root = [(top, 0)], self._workspace.root
        for _ in range(_MAX_FOLDERS):
            if not pending:
                return
            name, depth = pending.pop()
            try:
                entries = list(os.scandir(f"{root}/{name}"))
            except OSError:
                yield from [(name, None)] if depth else ()
                continue
            yield name, (names := {entry.name for entry in entries})
            for entry in entries if depth < _MAX_DEPTH and not names & _RUN_FILES else ():
                child = entry.name if name == "." else f"{name}/{entry.name}"
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append((child, depth + 1))
                elif (
                    entry.is_symlink() and not self._workspace.contains(entry.path) and not Path(child).suffix
                ):
                    yield child, None
        raise InputError(f"{root} holds over {_MAX_FOLDERS:,} folders. Open the studio on a folder of runs.")

    def _summarize(self, name: str, launch: Launch | None) -> RunSummary:
        path = f"{self._workspace.root}/{name}"
        stamp = stamp_of(path, f"{path}/run.json", f"{path}/metrics.jsonl")
        cached_stamp, summary = self._runs.get(name, (None, None))
        if summary is None or cached_stamp != stamp:
            modified = max((each[0] for each in stamp[1:] if each), default=0) / 1e9
            try:
                summary = replace(self._read(name), modified=modified)
            except InputError as error:
                summary = RunSummary(name, DAMAGED, modified, str(error))
            self._runs[name] = stamp, summary
        if summary.status == TRAINING and not _is_running(Path(path)):
            summary = replace(
                summary, status=STOPPED, message="Its process ended without saving a last checkpoint."
            )
        if launch is None or summary.status == TRAINING:
            return summary
        summary = replace(summary, modified=max(summary.modified, launch.modified))
        # A process that has recorded its result is only exiting.
        if launch.process and not (summary.record and stamp[1][0] / 1e9 > launch.process.create_time() + 1):
            return replace(summary, status=STARTING, message="")
        if summary.modified == launch.modified and (cause := launch.error()) and summary.status != FAILED:
            return replace(summary, status=summary.status if summary.record else FAILED, message=cause)
        if not any(stamp[1:]) and summary.status == DAMAGED:
            return replace(summary, status=STOPPED, message="It was stopped before it began.")
        return summary

    def _read(self, name: str) -> RunSummary:
        folder = RunFolder(self._workspace.root / name)
        failure_file, failure = folder.path / FAILURE_FILE, ""
        for path in (folder.path, folder.run_json, folder.metrics, failure_file):
            self._workspace.require_plain(path)
        with contextlib.suppress(OSError), failure_file.open("rb") as file:
            failure = file.read(_MAX_MESSAGE_BYTES).decode(errors="replace").strip()
        with reading(folder.run_json):
            if failure and not folder.run_json.exists():
                return RunSummary(name, FAILED, message=failure)
            record = folder.read_record()
            settings = rename_settings({**record["settings"]}, record["format_version"])
            status = {"finished": FINISHED, "running": TRAINING, "failed": FAILED}.get(
                record["status"], STOPPED
            )
        latest = {} if status == FINISHED else read_latest_metrics(folder.metrics)
        score = record.get("mean_return") if status == FINISHED else latest.get("eval_return")
        steps = latest.get("step", record.get("steps"))
        if failure and status == STOPPED:
            status = FAILED
        return RunSummary(
            name,
            status,
            message=str(record.get("error") or failure or "The cause was not recorded.")
            if status == FAILED
            else "",
            score=score if is_number(score) else None,
            steps=int(steps) if is_number(steps) else None,
            settings=settings,
            record=record,
        )

    def _experiment(self, name: str) -> ExperimentSummary:
        folder = ExperimentFolder(self._workspace.root / name)
        stamp = stamp_of(folder.record_file)
        if self._experiments.get(name, (None,))[0] != stamp:
            try:
                self._workspace.require_plain(folder.record_file)
                self._experiments[name] = stamp, ExperimentSummary(name, len(folder.read()[0]))
            except InputError as error:
                self._experiments[name] = stamp, ExperimentSummary(name, 0, str(error))
        return self._experiments[name][1]


def stamp_of(*paths: str | Path) -> tuple[tuple[int, ...], ...]:
    """Return each file's time of change and its size, or () for a missing one."""
    stamps: list[tuple[int, ...]] = []
    for path in paths:
        try:
            result = os.stat(path)  # noqa: PTH116, which is several times as quick
            stamps.append((result.st_mtime_ns, result.st_size))
        except (OSError, ValueError):
            stamps.append(())
    return tuple(stamps)


def is_number(value: Any) -> TypeGuard[float]:
    """Return whether a value from a file is a number that can be plotted."""
    return type(value) in (int, float) and -1e150 < value < 1e150


def _is_running(path: Path) -> bool:
    with contextlib.suppress(OSError):  # A folder that cannot be written cannot be locked.
        return not (path / ".lock").is_symlink() and RunFolder(path).is_running()
    return False
