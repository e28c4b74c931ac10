"""Lets an experiment of format 1 continue, once the settings in its job file have their current names.

Format 1 had other names for some settings. Those names are in its experiment.json, and also went into the
hashes that name its runs' folders and identify a search. A hash cannot be migrated, so it is computed again
from the job under the old names. No folder is renamed.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from whyrl.experiments.job import Range
from whyrl.experiments.planner import Axes
from whyrl.experiments.run_spec import RunSpec, run_name
from whyrl.runs.format_1_names import RENAMED_SETTINGS
from whyrl.runs.migrations import rename_settings

_OLD_NAMES = {new: old for old, new in RENAMED_SETTINGS.items()}
_SEPARATOR = "\0"  # joins a list of flags, since no command line can hold it
_SET_FLAG = re.compile(rf"""(--set[=\s{_SEPARATOR}]+['"]?)(\w+)(?=['"]?=)""")


def migrate_run(run: RunSpec, version: int) -> RunSpec:
    """Return a run that experiment.json lists, with the current names in its settings and labels."""
    if version >= 2:
        return run
    # A label that is not a setting, such as a variant's, is free text.
    new_names = {old: new for old, new in RENAMED_SETTINGS.items() if old in run.settings}
    labels = {new_names.get(key, key): value for key, value in run.labels.items()}
    return run._replace(labels=labels, settings=rename_settings(run.settings, version))


def format_1_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings, labels or a grid under the names that format 1 had for them."""
    renamed = {_OLD_NAMES.get(key, key): value for key, value in settings.items()}
    if isinstance(renamed.get("changes"), list):
        renamed["changes"] = [
            change | {"settings": format_1_settings(change["settings"])}
            if isinstance(change, dict)
            else change
            for change in renamed["changes"]
        ]
    return renamed


def format_1_run_name(run: RunSpec) -> str:
    """Return the name that format 1 gave a run's folder."""
    return run_name(format_1_settings(run.labels), format_1_settings(run.settings))


def format_1_job(job: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a job without variants as they were written for format 1."""

    def with_old_names(flags: str) -> str:
        return _SET_FLAG.sub(lambda match: match[1] + _OLD_NAMES.get(match[2], match[2]), flags)

    flags = job["flags"]
    if isinstance(flags, str):
        flags = with_old_names(flags)
    elif flags:
        flags = with_old_names(_SEPARATOR.join(flags)).split(_SEPARATOR)
    return {
        **job,
        "settings": format_1_settings(job["settings"]),
        "grid": format_1_settings(job["grid"]),
        "flags": flags,
    }


def trials_from_runs(runs: Sequence[RunSpec], axes: Axes) -> list[dict[str, Any]]:
    """Return the trials of a search of format 1, which stored only its runs.

    A trial that repeated an earlier one had no runs of its own, and so is missing from the result.
    """
    trials = []
    for run in runs:
        # The runs that confirm the best trial have one more label.
        if run.labels.keys() == axes.keys() and run.settings["seed"] == runs[0].settings["seed"]:
            params = {
                key: run.labels[key] if isinstance(values, Range) else values.index(run.labels[key])
                for key, values in axes.items()
            }
            trials.append({"params": params, "stop_below_return": run.settings.get("stop_below_return", [])})
    return trials
