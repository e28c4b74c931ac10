"""The folder for data that belongs to a user and not to a run, such as the list of trusted code."""

import contextlib
import os
from pathlib import Path

import platformdirs

from whyrl.system.caches import can_write, private_temporary_folder


def data_dir() -> Path:
    """Return WHYRL_HOME, or the user's data folder, or for a user who has none a private temporary one."""
    if override := os.environ.get("WHYRL_HOME"):
        return Path(override)
    # With no home folder, platformdirs raises an error or gives a path inside the current folder.
    with contextlib.suppress(RuntimeError):
        folder = Path(platformdirs.user_data_dir("whyrl"))
        if folder.is_absolute() and (can_write(str(folder)) or os.access(folder, os.R_OK)):
            return folder
    return Path(private_temporary_folder() or os.devnull) / "data"  # Nothing can be saved under os.devnull.
