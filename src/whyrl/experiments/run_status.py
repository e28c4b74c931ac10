"""How far a run has come, as its folder tells it. Nothing here needs the run to be sound."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from whyrl.core.errors import InputError
from whyrl.experiments.folder import FAILURE_FILE
from whyrl.runs.files import read_json, reading, require_known_format
from whyrl.runs.folder import RunFolder

FINISHED, FAILED, UNFINISHED, NOT_BEGUN = "finished", "failed", "unfinished", "not begun"
_TAIL_BYTES = 8192


class RunStatus(NamedTuple):
    status: str
    mean_return: float | None = None
    steps: int | None = None
    train_seconds: float | None = None
    error: str | None = None


def read_status(path: Path) -> tuple[RunStatus, dict[str, Any]]:
    """And its settings, as plain data."""
    if not path.exists():
        return RunStatus(NOT_BEGUN), {}
    file, cause = RunFolder(path).run_json, None
    with contextlib.suppress(OSError):
        cause = (path / FAILURE_FILE).read_text(encoding="utf-8", errors="replace").strip()
    if not file.exists():
        return RunStatus(NOT_BEGUN if cause is None else FAILED, error=cause), {}
    try:
        record = read_json(file)
        require_known_format(record, file)
        with reading(file):
            settings = {**record["settings"]}
            if record["status"] == FINISHED:
                figures = float(record["mean_return"]), int(record["steps"]), float(record["train_seconds"])
                if not math.isfinite(sum(figures)):
                    raise ValueError("its score is not a number")
                return RunStatus(FINISHED, *figures), settings
    except InputError as error:
        return RunStatus(FAILED, error=str(error)), {}
    if cause is None and record["status"] != FAILED:
        return RunStatus(UNFINISHED), settings
    return RunStatus(FAILED, error=cause or str(record.get("error", "The cause was not recorded."))), settings


def latest_metrics(path: Path) -> dict[str, Any]:
    latest: dict[str, Any] = {}
    with contextlib.suppress(OSError), RunFolder(path).metrics.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
        for line in file:
            with contextlib.suppress(ValueError, TypeError):
                latest |= json.loads(line)
    return latest
