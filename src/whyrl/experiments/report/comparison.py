"""Settings against each other, from the scores of their finished runs."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from whyrl.experiments.report import statistics
from whyrl.experiments.report.effects import Group, contrasts
from whyrl.experiments.report.run_data import RunData, group_by
from whyrl.experiments.run_status import FAILED, FINISHED

MAX_COMPARED = 12
Row = dict[str, Any]


class Comparison:
    def __init__(self, entries: Sequence[RunData]) -> None:
        counted = group_by((entry for entry in entries if not entry.repeat_of), lambda e: (e.title, e.env))
        self.groups = {(group[0].title, group[0].env): group for group in counted}
        self._labels = {setting: group[0].labels for (setting, _), group in self.groups.items()}
        self._raw = {
            key: np.array([entry.outcome.mean_return for entry in done])
            for key, group in self.groups.items()
            if (done := finished(group))
        }
        self.envs = list(dict.fromkeys(env for _, env in self._raw))
        self._scores = self._raw
        if len(self.envs) > 1:
            every = {
                env: np.concatenate([s for key, s in self._raw.items() if key[1] == env]) for env in self.envs
            }
            self._scores = {
                key: (found - every[key[1]].min()) / (np.ptp(every[key[1]]) or 1)
                for key, found in self._raw.items()
            }
        self._contrasts = list(
            contrasts([Group(finished(self.groups[key]), scores) for key, scores in self._scores.items()])
        )

    def summary(self) -> list[Row]:
        """A row for each setting in each environment, best first."""
        rows = []
        for (setting, env), group in self.groups.items():
            found, done = self._raw.get((setting, env)), finished(group)
            row: Row = {"env": env, "setting": setting, "runs": len(group), "finished": len(done)}
            row["failed"] = sum(entry.outcome.status == FAILED for entry in group)
            row["mean_return"] = None if found is None else float(found.mean())
            row |= _named("iqm", None if found is None else statistics.interquartile_mean([found]))
            row["train_seconds"] = _mean([entry.outcome.train_seconds for entry in done])
            row["min_return"] = None if found is None else float(found.min())
            row["max_return"] = None if found is None else float(found.max())
            row["last_return"] = _mean([entry.last_return for entry in done])
            row["steps"] = _mean([entry.outcome.steps for entry in done])
            row["cut"] = min((entry.cut for entry in done if entry.cut), default=None)
            rows.append(row | {"labels": group[0].labels})
        return sorted(
            rows, key=lambda row: (row["env"], -np.inf if row["iqm"] is None else row["iqm"]), reverse=True
        )

    def overall(self) -> list[Row]:
        """Of the settings that have a score in every environment, best first."""
        rows = [
            {"setting": setting, "labels": labels} | _named("iqm", statistics.interquartile_mean(sample))
            for setting, labels in self._labels.items()
            if (sample := self.sample(setting))
        ]
        return sorted(rows, key=lambda row: -row["iqm"])

    def probabilities(self, overall: Sequence[Row]) -> list[Row]:
        return [
            {"setting": ours, "beats": theirs}
            | _named(
                "probability", statistics.probability_of_improvement(self.sample(ours), self.sample(theirs))
            )
            for ours, theirs in combinations([row["setting"] for row in overall[:MAX_COMPARED]], 2)
        ]

    def effects(self) -> list[Row]:
        """Of each value of a label beside its first, over the runs that are otherwise alike."""
        rows = []
        for setting, value, instead_of, ours, theirs, _ in self._contrasts:
            if ours:
                row: Row = {"setting": setting, "value": value, "instead_of": instead_of}
                row |= _named("effect", statistics.mean_difference(ours, theirs)) | {"pairs": len(ours)}
                keys = ("probability", "probability_low", "probability_high")
                chance = statistics.probability_of_improvement(ours, theirs, correlated=True)
                rows.append(row | dict(zip(keys, chance, strict=True)))
        return rows

    def confounded(self) -> list[Row]:
        """Return the changes whose effect cannot be told, since other settings changed with them."""
        return [
            {"setting": setting, "value": value, "instead_of": instead_of, "also_differ": confounders}
            for setting, value, instead_of, ours, _, confounders in self._contrasts
            if not ours
        ]

    def sample(self, setting: str) -> list[np.ndarray]:
        """Return a setting's scores in each environment, or nothing if it lacks some."""
        sample = [self._scores[setting, env] for env in self.envs if (setting, env) in self._scores]
        return sample if len(sample) == len(self.envs) else []


def finished(group: Sequence[RunData]) -> list[RunData]:
    """Return the runs that have a score."""
    return [entry for entry in group if entry.outcome.status == FINISHED]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _named(name: str, estimate: statistics.Estimate | None) -> Row:
    return dict(zip((name, "low", "high"), estimate or (None,) * 3, strict=True))
