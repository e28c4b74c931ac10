"""Where whyrl keeps what belongs to a user, and not to a run."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("WHYRL_HOME") or platformdirs.user_data_dir("whyrl"))
