"""What a report reads of one run. Nothing that the run names is imported."""

import contextlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from whyrl.catalog import preset_name, score_caveat
from whyrl.core.errors import InputError
from whyrl.envs.games import openspiel
from whyrl.envs.inspection.fingerprint import Fingerprint, valid_fingerprint
from whyrl.experiments.run_status import FINISHED, RunStatus, read_status
from whyrl.runs.files import read_json
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import downsample_series
from whyrl.runs.migrations import migrate_settings
from whyrl.training.run_setup import MACHINE_SETTINGS

_LIMIT_IN_VERSION_0_1 = 10_000  # steps of an episode
_WITHOUT_EFFECT = (
    *MACHINE_SETTINGS,
    "debug",
    "lograte",
    "render",
    "kept_policies",
    "checkpoint_steps",
    "log_steps",
    "final_episodes",
)


class RunData(NamedTuple):
    """One run."""

    path: Path
    env: str
    seed: Any
    outcome: RunStatus
    settings: dict[str, Any]  # what `deciding` keeps of run.json's; empty if the run has none
    planned: dict[str, Any]  # what its job chose; empty outside an experiment
    job_labels: dict[str, Any]
    labels: dict[str, Any]  # its job's, and whatever else sets it apart
    fingerprint: Fingerprint | None
    env_changed_at: list[int]
    curve: np.ndarray  # [step, train_seconds, evaluation] by points
    cut: str  # says that its score is of episodes that were cut off; empty if they are whole
    title: str = ""
    repeat_of: Path | None = None  # the run with the same settings and seed that is counted in its place

    @property
    def last_return(self) -> float | None:
        """The last evaluation of a finished run, which is where its curve ends."""
        return float(self.curve[2, -1]) if self.outcome.status == FINISHED and self.curve.size else None


def read_run(
    path: Path, labels: dict[str, Any], planned: dict[str, Any], *, edit_accepted: bool = False
) -> RunData:
    """Read the run at `path`, which may be damaged or not yet begun.

    With `edit_accepted`, the user has said that later edits of its environment's code change nothing.
    """
    outcome, settings = read_status(path)
    folder, known, record = RunFolder(path), settings or planned, {}
    with contextlib.suppress(InputError):
        record = read_json(folder.run_json)
    env = str(known.get("env", "?"))
    with contextlib.suppress(InputError, TypeError, AttributeError):
        env = f"{env} {score_caveat(env, known.get('env_args', {}))}".rstrip()
    if settings:
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            settings = migrate_settings(settings, record["format_version"])
    fingerprint, changed_at = valid_fingerprint(record.get("fingerprint")), record.get("env_changed_at")
    if edit_accepted:
        fingerprint, changed_at = fingerprint and fingerprint | {"sources": {}}, None
    return RunData(
        path=path,
        env=env,
        seed=known.get("seed"),
        outcome=outcome,
        settings=score_settings(settings),
        planned=score_settings(planned),
        job_labels=labels,
        labels=labels,
        fingerprint=fingerprint,
        env_changed_at=[step for step in changed_at if step] if isinstance(changed_at, list) else [],
        curve=_read_curve(folder.metrics),
        cut=_cut(record, settings) if outcome.status == FINISHED else "",
    )


def score_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that bear on a score, but for the seed. A table's keys are joined with dots."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in value.items()}
        elif key != "seed" and key not in _WITHOUT_EFFECT:
            flat[key] = value
    return flat


def canonical_json(value: Any) -> str:
    """Return text that is the same for equal JSON values only."""
    return json.dumps(value, sort_keys=True)


def group_by(entries: Iterable[RunData], key: Callable[[RunData], Hashable]) -> list[list[RunData]]:
    """Return the entries in groups of equal `key`, in the order of their first members."""
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _read_curve(metrics: Path) -> np.ndarray:
    """Return evenly thinned evaluations, always with the last one."""
    points = []
    with contextlib.suppress(OSError), metrics.open("rb") as lines:
        rows = (
            {"step": p[0], "point": p} for line in lines if b"eval_return" in line and (p := _point(line))
        )
        points = [point for _, point in downsample_series(rows, lambda key: key == "point").get("point", ())]
    return np.reshape(points, (-1, 3)).T


def _point(line: bytes) -> list[float] | None:
    try:
        row = json.loads(line)
        point = [float(row[key]) for key in ("step", "train_seconds", "eval_return")]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return point if all(map(math.isfinite, point)) else None


def _cut(record: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    if "cut_episodes" in record:
        return "cut" if record["cut_episodes"] else ""
    # An older run did not record it, and only running its environment could tell.
    return "" if _has_time_limit(settings) else f"may be cut at {_LIMIT_IN_VERSION_0_1:,} steps"


def _has_time_limit(settings: Mapping[str, Any]) -> bool:
    env = str(settings.get("env"))
    if settings.get("max_episode_steps") or preset_name(env):  # built in, or Atari
        return True
    spec = gymnasium.registry.get(env)
    return env.startswith(openspiel.PREFIX) or bool(spec and spec.max_episode_steps)
