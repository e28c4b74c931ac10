"""Live changes, passed from `whyrl set` to the training process as files in the run folder."""

import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whyrl.config.validation import check_change_applies, validate_change
from whyrl.core.errors import InputError
from whyrl.runs.files import write_json
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import read_policy_settings

_PATIENCE_SECONDS = 10.0


def request_change(folder: RunFolder, change: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """The change as recorded and the step it takes effect at, or None for a job too busy to answer yet."""
    settings, _ = folder.read()
    change = validate_change(settings, change)
    if folder.latest_policy.exists():
        check_change_applies(settings, change, read_policy_settings(folder.latest_policy)[1])
    request = folder.requests / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    if folder.is_running():
        write_json(request, change)
        while request.exists() and folder.is_running():
            if time.monotonic() > deadline:
                return change, None
            time.sleep(0.02)
        request.unlink(missing_ok=True)
    for recorded in folder.read()[0].changes[len(settings.changes) :]:
        if recorded.settings == change:
            return change, recorded.step
    raise InputError(
        f"{folder} is not training now. To change it as it goes on: whyrl resume {folder} --set ..."
    )


def pending_requests(folder: RunFolder) -> Iterator[Path]:
    """Oldest first. Each is removed once the caller has dealt with it, which tells the sender."""
    for request in sorted(folder.requests.glob("[0-9]*.json")):
        yield request
        request.unlink(missing_ok=True)
