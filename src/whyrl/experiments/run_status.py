"""Reads how far a run has come from its folder, which may be damaged or missing."""

import contextlib
import math
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError
from whyrl.experiments.folder import FAILURE_FILE
from whyrl.runs.files import read_json, reading, require_known_format
from whyrl.runs.folder import RunFolder

FINISHED, FAILED, UNFINISHED, NOT_BEGUN = "finished", "failed", "unfinished", "not begun"


class RunStatus(NamedTuple):
    """A run's status, with its results if it finished, or its error if it failed."""

    status: str
    mean_return: float | None = None
    steps: int | None = None
    train_seconds: float | None = None
    error: str | None = None


def read_status(path: Path) -> RunStatus:
    """Return the status of the run in a folder."""
    return read_status_and_record(path)[0]


def read_status_and_record(path: Path) -> tuple[RunStatus, dict[str, Any]]:
    """Return a run's status, and its run.json as saved, which is empty if it is missing or damaged."""
    run_json = RunFolder(path).run_json
    failure = None
    with contextlib.suppress(OSError):
        failure = (path / FAILURE_FILE).read_text(encoding="utf-8", errors="replace").strip()
    if not run_json.exists():
        return RunStatus(NOT_BEGUN if failure is None else FAILED, error=failure), {}
    try:
        record = read_json(run_json)
        require_known_format(record, run_json)
        with reading(run_json):
            record["settings"] = {**record["settings"]}  # This fails unless they are a table.
            if record["status"] == FINISHED:
                if record["settings"].get("data") and not record["settings"]["env"]:
                    return RunStatus("finished on a log"), record  # It has a verdict, and no score.
                results = float(record["mean_return"]), int(record["steps"]), float(record["train_seconds"])
                if not math.isfinite(sum(results)):
                    raise ValueError("its score is not a number")
                return RunStatus(FINISHED, *results), record
    except InputError as error:
        return RunStatus(FAILED, error=str(error)), {}
    if failure is None and record["status"] != FAILED:
        return RunStatus(UNFINISHED), record
    return RunStatus(FAILED, error=failure or str(record.get("error", "The cause was not recorded."))), record
