"""Brings a list of runs to their ends, whatever state their folders are in."""

import contextlib
import logging
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from whyrl.core.errors import InputError, RunError
from whyrl.experiments.cells import Cell
from whyrl.experiments.crew import Crew, Lost, own_slot, spread
from whyrl.experiments.folder import FAILURE
from whyrl.experiments.outcome import FINISHED, outcome_of
from whyrl.experiments.progress import ProgressTable
from whyrl.runs.folder import RunFolder
from whyrl.training.starting import train

_SECONDS_FOR_A_LOCK = 150.0


def unfinished(cells: Sequence[Cell], out: Path) -> list[Cell]:
    return [cell for cell in cells if outcome_of(out / cell.name)[0].status != FINISHED]


def run_cells(
    crew: Crew, cells: Sequence[Cell], out: Path, *, stream: TextIO, stop: Callable[[], bool]
) -> None:
    due = unfinished(cells, out)
    items = [(cell.settings, (out / cell.name).resolve()) for cell in due]
    with contextlib.closing(ProgressTable(stream, due, out, done=len(cells) - len(due))) as table:
        for place, result in spread(crew, _train, items, stop=stop, tick=table.show):
            if isinstance(result, Lost):
                _record_failure(items[place][1], str(result))
            table.tell_of(place)


def _train(item: tuple[dict, Path]) -> None:
    """In a worker. What it has to say goes to log.txt in the run's folder, and why it failed beside that."""
    import torch

    settings, path = item
    if "gpu" not in settings and (gpus := torch.cuda.device_count()):
        settings = settings | {"gpu": own_slot() % gpus}
    path.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _SECONDS_FOR_A_LOCK
    while (
        RunFolder(path).is_running() and time.monotonic() < deadline
    ):  # A killed job's worker is still saving.
        time.sleep(0.2)
    (path / FAILURE).unlink(missing_ok=True)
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


def _record_failure(path: Path, cause: str) -> None:
    path.mkdir(parents=True, exist_ok=True)
    (path / FAILURE).write_text(cause + "\n", encoding="utf-8", errors="replace")
