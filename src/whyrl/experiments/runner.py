"""Trains a list of runs on an executor: skips the finished ones, resumes the begun ones, retries failures."""

import contextlib
import logging
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from whyrl.config import user_code
from whyrl.core.errors import InputError, RunError
from whyrl.experiments.executors.base import JobExecutor, WorkerLost, map_unordered
from whyrl.experiments.executors.local import worker_index
from whyrl.experiments.folder import FAILURE_FILE
from whyrl.experiments.progress import JobProgress
from whyrl.experiments.run_spec import RunSpec
from whyrl.experiments.run_status import FINISHED, read_status
from whyrl.runs.folder import RunFolder
from whyrl.runs.tensor_files import read_header
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.launch.train import train
from whyrl.viz.progress import ProgressDisplay

_LOCK_TIMEOUT_SECONDS = 150.0


class RunTask(NamedTuple):
    """What a worker is sent in order to train one run."""

    run: RunSpec
    path: Path
    gpus: Sequence[int]  # assigned to the workers in turn, if the run asks for a GPU


def unfinished_runs(runs: Sequence[RunSpec], out: Path) -> list[RunSpec]:
    """Return the runs that have not finished in the folder `out`."""
    return [run for run in runs if read_status(out / run.name).status != FINISHED]


def train_runs(
    executor: JobExecutor,
    runs: Sequence[RunSpec],
    out: Path,
    *,
    gpus: Sequence[int],
    display: ProgressDisplay,
    interrupts: InterruptFlag,
) -> None:
    """Train each unfinished run in its folder under `out`. A run that fails does not stop the others."""
    pending = unfinished_runs(runs, out)
    tasks = [RunTask(run, (out / run.name).resolve(), gpus) for run in pending]
    progress = JobProgress(display, pending, out, already_finished=len(runs) - len(pending))
    results = map_unordered(
        executor, _train_in_worker, tasks, should_stop=lambda: interrupts.pending, on_poll=progress.show
    )
    for index, result in results:
        if isinstance(result, WorkerLost):
            _record_failure(tasks[index].path, str(result))
        progress.report_ended(index)
    progress.show([])


def _train_in_worker(task: RunTask) -> None:
    """Train or resume a run. Its output goes to log.txt in its folder, and any error to failure.txt."""
    run, path, gpus = task
    user_code.allow(*(run.settings[key] for key in run.inherited_code))  # The planner has checked these.
    settings = run.user_settings
    if gpus and run.resources.gpu:
        settings["gpu"] = gpus[worker_index() % len(gpus)]
    path.mkdir(parents=True, exist_ok=True)
    folder = RunFolder(path)
    # The worker of a job that was killed may still be saving this run.
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while folder.is_running() and time.monotonic() < deadline:
        time.sleep(0.2)
    _clear_failure(folder)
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
    """Delete failure.txt. A run that failed before saving a step starts anew, as its env may be fixed."""
    failure_file = folder.path / FAILURE_FILE
    with contextlib.suppress(InputError):
        if failure_file.exists() and read_header(folder.checkpoint).get("steps") == 0:
            with folder.locked():
                folder.discard()
    failure_file.unlink(missing_ok=True)


def _record_failure(path: Path, cause: str) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / FAILURE_FILE).write_text(cause + "\n", encoding="utf-8", errors="replace")
