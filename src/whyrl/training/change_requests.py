"""Live changes of settings and requests to stop, passed to a training process as files in its folder."""

import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whyrl.config.validation import check_change_applies, validate_change
from whyrl.core.errors import InputError
from whyrl.runs.files import write_bytes, write_json
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import read_policy_settings

_TIMEOUT_SECONDS = 10.0


def request_change(
    folder: RunFolder, change: dict[str, Any], *, allow_import: bool = False
) -> tuple[dict[str, Any], int | None]:
    """Ask the process that is training a run to change some settings, and wait for it to accept.

    Return the change as it is recorded, and the step at which it takes effect. The step is None if the
    process has been too busy to answer; it will still make the change.
    """
    settings, _ = folder.read(allow_import=allow_import)
    change = validate_change(settings, change)
    if folder.latest_policy.exists():
        _, env_spaces = read_policy_settings(folder.latest_policy)
        check_change_applies(settings, change, env_spaces)
    request = folder.requests / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    if folder.is_running():
        write_json(request, change)
        while request.exists() and folder.is_running():
            if time.monotonic() > deadline:
                return change, None
            time.sleep(0.02)
        request.unlink(missing_ok=True)
    updated_settings, _ = folder.read()
    for recorded in updated_settings.changes[len(settings.changes) :]:
        if recorded.settings == change:
            return change, recorded.step
    raise InputError(
        f"{folder} is not training now. To resume it with the change: whyrl resume {folder} --set ..."
    )


def request_stop(folder: RunFolder) -> None:
    """Ask the process that is training a run to save it and exit, as Ctrl-C does. This does not wait."""
    if not folder.is_running():
        raise InputError(f"{folder} is not training now.")
    write_bytes(folder.stop_request, b"")


def pending_requests(folder: RunFolder) -> Iterator[Path]:
    """Yield the request files, oldest first. Each is deleted once handled, which tells its sender."""
    for request in sorted(folder.requests.glob("[0-9]*.json")):
        yield request
        request.unlink(missing_ok=True)
