"""Brings a list of runs to their ends, whatever state their folders are in."""

import contextlib
import logging
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from whyrl.config import user_code
from whyrl.core.errors import InputError, RunError
from whyrl.experiments.executors.local import JobExecutor, Resources, WorkerLost, map_unordered, worker_index
from whyrl.experiments.folder import FAILURE_FILE
from whyrl.experiments.planner import RunSpec
from whyrl.experiments.progress import ProgressTable
from whyrl.experiments.run_status import FINISHED, read_status
from whyrl.runs.files import read_header
from whyrl.runs.folder import RunFolder
from whyrl.training.train import train

_SECONDS_FOR_A_LOCK = 150.0


class RunTask(NamedTuple):
    cell: RunSpec
    path: Path
    gpus: Sequence[int]  # for the workers to take in turn, if the run asks for one


def unfinished(cells: Sequence[RunSpec], out: Path) -> list[RunSpec]:
    return [cell for cell in cells if read_status(out / cell.name)[0].status != FINISHED]


def resources_of(task: RunTask) -> Resources:
    """Return what a run asks for."""
    return task.cell.resources


def train_runs(
    crew: JobExecutor,
    cells: Sequence[RunSpec],
    out: Path,
    *,
    gpus: Sequence[int],
    stream: TextIO,
    stop: Callable[[], bool],
) -> None:
    due = unfinished(cells, out)
    tasks = [RunTask(cell, (out / cell.name).resolve(), gpus) for cell in due]
    with contextlib.closing(ProgressTable(stream, due, out, done=len(cells) - len(due))) as table:
        for place, result in map_unordered(crew, _train, tasks, stop=stop, tick=table.show):
            if isinstance(result, WorkerLost):
                _record_failure(tasks[place].path, str(result))
            table.tell_of(place)


def _train(task: RunTask) -> None:
    """In a worker. What it has to say goes to log.txt in the run's folder, and why it failed beside that."""
    cell, path, gpus = task
    user_code.allow(*(cell.settings[key] for key in cell.inherited_code))  # The planner has passed them.
    settings = cell.own_settings
    if gpus and cell.resources.gpu:
        settings["gpu"] = gpus[worker_index() % len(gpus)]
    path.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _SECONDS_FOR_A_LOCK
    while (
        RunFolder(path).is_running() and time.monotonic() < deadline
    ):  # A killed job's worker is still saving.
        time.sleep(0.2)
    _clear_failure(RunFolder(path))
    with (
        (path / "log.txt").open("a", encoding="utf-8", errors="replace") as log,
        contextlib.redirect_stdout(log),
    ):
        logger, handler = logging.getLogger("whyrl"), logging.StreamHandler(log)
        logger.addHandler(handler)
        try:
            train(settings=settings, out=path, resume=True, progress=log)
        except (InputError, RunError, OSError) as error:
            _record_failure(path, str(error))
        except (Exception, SystemExit):
            _record_failure(path, traceback.format_exc())
        finally:
            logger.removeHandler(handler)


def _clear_failure(folder: RunFolder) -> None:
    """A run that failed with no step saved begins anew, so that its environment may have been mended."""
    with contextlib.suppress(InputError):
        if (folder.path / FAILURE_FILE).exists() and read_header(folder.checkpoint).get("steps") == 0:
            with folder.locked():
                folder.discard()
    (folder.path / FAILURE_FILE).unlink(missing_ok=True)


def _record_failure(path: Path, cause: str) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / FAILURE_FILE).write_text(cause + "\n", encoding="utf-8", errors="replace")
