"""Reads what a report needs from one run's folder, without importing any code that the run names."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from whyrl.catalog.algorithms import ALGORITHMS
from whyrl.catalog.environments import is_built_in, score_caveat
from whyrl.core.errors import InputError
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.inspection.fingerprint import Fingerprint, valid_fingerprint
from whyrl.experiments.run_spec import public_labels, secret_placeholder
from whyrl.experiments.run_status import FINISHED, RunStatus, read_status_and_record
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import read_columns
from whyrl.runs.migrations import migrate_settings
from whyrl.runs.redaction import withhold_secrets
from whyrl.training.run_setup import MACHINE_SETTINGS

_FORMAT_1_EPISODE_LIMIT = 10_000  # steps, at which format 1 truncated an episode with no time limit
MEASURES = ("success_rate", "mean_cost", "keeps_limit", "terminated_rate", "random_return", "constant_return")
_IRRELEVANT_TO_SCORE = (
    *(name for name in MACHINE_SETTINGS if name != "actors"),  # Actors learn from stale experience.
    "debug",
    "lograte",
    "render",
    "kept_policies",
    "checkpoint_steps",
    "log_steps",
    "final_episodes",
    "baseline_steps",
    "log_columns",  # which follows from the log
)


class RunData(NamedTuple):
    """One run, as a report sees it."""

    path: Path
    env: str
    seed: Any
    result: RunStatus
    settings: dict[str, Any]  # `score_settings` of its run.json; empty if it has none
    job_settings: dict[str, Any]  # `score_settings` of what its job chose; empty outside an experiment
    job_labels: dict[str, Any]
    labels: dict[str, Any]  # its job's, and whatever else distinguishes it from the other runs
    fingerprint: Fingerprint | None
    env_changed_at: list[int]  # the steps at which it was resumed with an edited environment
    curve: np.ndarray  # [3, evaluations]: step, train_seconds and eval_return
    truncation_note: str  # says that its score is from truncated episodes; empty if they were complete
    measures: dict[str, float | None]  # of its final score, by the names in MEASURES
    title: str = ""
    repeat_of: Path | None = None  # the run with the same settings and seed that is counted in its place

    @property
    def is_finished(self) -> bool:
        """Whether it has a final score."""
        return self.result.status == FINISHED

    @property
    def last_return(self) -> float | None:
        """The last evaluation of a finished run, which is where its learning curve ends."""
        return float(self.curve[2, -1]) if self.is_finished and self.curve.size else None

    def scored_by_last_checkpoint(self) -> "RunData":
        """Return the run with the evaluation at its last step as its score, if it has one."""
        if not self.is_finished:
            return self
        if self.curve.size and self.curve[0, -1] == self.result.steps:
            result = self.result._replace(mean_return=self.last_return)
        else:
            result = RunStatus("not evaluated", error="It has no evaluation at its last step.")
        return self._replace(result=result, measures=dict.fromkeys(MEASURES))


def read_run(
    path: Path,
    labels: dict[str, Any],
    job_settings: dict[str, Any],
    *,
    edit_accepted: bool = False,
    has_curve: bool = True,
) -> RunData:
    """Read the run at `path`, which may be damaged or not yet begun.

    With `edit_accepted`, the user has vouched that later edits of its environment's code change nothing.
    Without `has_curve`, its metrics are not read.
    """
    result, record = read_status_and_record(path)
    settings = record.get("settings", {})
    known_settings = settings or job_settings
    env = str(known_settings.get("env", "?"))
    with contextlib.suppress(InputError, TypeError, AttributeError):
        env = f"{env} {score_caveat(env, known_settings.get('env_args', {}))}".rstrip()
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        settings = migrate_settings(settings, record["format_version"])
        if record["format_version"] < FORMAT_VERSION:  # Settings that were added since are at their defaults.
            defaults = ALGORITHMS[settings["algorithm"]].settings().to_dict()
            settings |= {key: value for key, value in defaults.items() if key not in settings}
    fingerprint = valid_fingerprint(record.get("fingerprint"))
    changed_at = record.get("env_changed_at")
    if edit_accepted:
        fingerprint = fingerprint and fingerprint | {"sources": {}}
        changed_at = None
    return RunData(
        path=path,
        env=env,
        seed=known_settings.get("seed"),
        result=result,
        settings=score_settings(settings),
        job_settings=score_settings(job_settings),
        job_labels=public_labels(labels),
        labels=public_labels(labels),
        fingerprint=fingerprint,
        env_changed_at=[step for step in changed_at if step] if isinstance(changed_at, list) else [],
        curve=read_columns(RunFolder(path).metrics, ("step", "train_seconds", "eval_return"))
        if has_curve
        else np.zeros((3, 0)),
        truncation_note=_truncation_note(record, settings) if result.status == FINISHED else "",
        measures=_measures(record if result.status == FINISHED else {}),
    )


def score_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that can affect a score, apart from the seed. Nested ones get dotted names."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if key == "seed" or key in _IRRELEVANT_TO_SCORE:
            continue
        if isinstance(value, dict):
            shown = withhold_secrets(value, secret_placeholder)
            flat |= {f"{key}.{name}": each for name, each in shown.items()}
        else:
            flat[key] = value
    return flat


def canonical_json(value: Any) -> str:
    """Return text that is equal only for equal JSON values, so that 1, 1.0 and "1" all differ."""
    return json.dumps(value, sort_keys=True)


def group_by(runs: Iterable[RunData], key: Callable[[RunData], Hashable]) -> list[list[RunData]]:
    """Return the runs in groups of equal `key`, ordered by each group's first run."""
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _measures(record: Mapping[str, Any]) -> dict[str, float | None]:
    baselines = record.get("baselines")
    if isinstance(baselines, dict):
        record = {**record, **{f"{name}_return": value for name, value in baselines.items()}}
    values = {name: record.get(name) for name in MEASURES}
    return {
        name: value if isinstance(value, int | float) and math.isfinite(value) else None
        for name, value in values.items()
    }


def _truncation_note(record: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    if "cut_episodes" in record:
        return "cut" if record["cut_episodes"] else ""
    # Format 1 did not record it, and only running the environment could tell.
    return "" if _has_time_limit(settings) else f"may be cut at {_FORMAT_1_EPISODE_LIMIT:,} steps"


def _has_time_limit(settings: Mapping[str, Any]) -> bool:
    env = str(settings.get("env"))
    if settings.get("max_episode_steps") or is_built_in(env):
        return True
    spec = gymnasium.registry.get(env)
    return bool(spec and spec.max_episode_steps)
