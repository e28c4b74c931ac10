"""Starts the run that `whyrl.train` is asked for with `data`."""

from collections.abc import Mapping
from typing import Any, TextIO

from whyrl.catalog.algorithms import ALGORITHMS, AUTO
from whyrl.runs.folder import RunFolder
from whyrl.training.callbacks import CallbackList
from whyrl.training.offline.auto import COPY, train_auto_offline
from whyrl.training.offline.lifecycle import describe_log, judge_run, start_offline_run
from whyrl.training.offline.setup import (
    OfflineSetup,
    offline_settings,
    read_training_log,
    resolve_offline_setup,
)
from whyrl.training.result import Run
from whyrl.viz.progress import ProgressDisplay


def train_from_log(
    user_settings: Mapping[str, Any],
    data: object,
    folder: RunFolder,
    *,
    name: str,
    callbacks: CallbackList,
    progress: bool | TextIO,
) -> Run:
    """Read the log, train a new run in `folder`, and judge it. `data` is None unless it is a DataFrame."""
    is_auto, display = user_settings["algorithm"] == AUTO, ProgressDisplay.on(progress)
    shared = {
        key: value for key, value in user_settings.items() if key in ALGORITHMS[COPY].settings.model_fields
    }
    settings = offline_settings(shared | {"algorithm": COPY} if is_auto else user_settings)
    log = read_training_log(settings.data if data is None else data, settings)
    describe_log(log, display)

    def start(setup: OfflineSetup) -> Run:
        return start_offline_run(
            setup, folder, name=name, callbacks=CallbackList(callbacks), progress=progress
        )

    if is_auto:
        return train_auto_offline(user_settings, log, folder, start, display)
    setup = resolve_offline_setup(user_settings, log)
    return judge_run(start(setup), setup, display)
