"""Settings against each other, from the scores of their finished runs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from whyrl.experiments.cells import text_of
from whyrl.experiments.outcome import FAILED, FINISHED
from whyrl.experiments.report import statistics
from whyrl.experiments.report.finding import Entry

MOST_COMPARED = 12
_MOST_VALUES = 12  # of a setting whose effect is shown
Row = dict[str, Any]


class Comparison:
    def __init__(self, entries: Sequence[Entry]) -> None:
        # By setting and environment. Titles round their numbers, so they cannot be the keys.
        self.groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            self.groups[json.dumps(entry.labels), entry.env].append(entry)
        self._titles = {setting: group[0].title for (setting, _), group in self.groups.items()}
        scores = {
            key: np.array([entry.outcome.mean_return for entry in group if entry.outcome.status == FINISHED])
            for key, group in self.groups.items()
        }
        self._raw = {key: found for key, found in scores.items() if len(found)}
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

    def summary(self) -> list[Row]:
        """A row for each setting in each environment, best first."""
        rows = []
        for (setting, env), group in self.groups.items():
            found = self._raw.get((setting, env))
            done = [entry.outcome for entry in group if entry.outcome.status == FINISHED]
            row = {"env": env, "setting": self._titles[setting], "runs": len(group), "finished": len(done)}
            row["failed"] = sum(entry.outcome.status == FAILED for entry in group)
            row["mean_return"] = None if found is None else float(found.mean())
            row |= _named("iqm", None if found is None else statistics.interquartile_mean([found]))
            row["train_seconds"] = sum(one.train_seconds or 0 for one in done) / len(done) if done else None
            rows.append(row | {"labels": group[0].labels})
        return sorted(
            rows, key=lambda row: (row["env"], -np.inf if row["iqm"] is None else row["iqm"]), reverse=True
        )

    def overall(self) -> list[Row]:
        """Of the settings that have a score in every environment, best first."""
        rows = [
            {"setting": title, "labels": json.loads(setting)}
            | _named("iqm", statistics.interquartile_mean(sample))
            for setting, title in self._titles.items()
            if (sample := self._sample(setting))
        ]
        return sorted(rows, key=lambda row: -row["iqm"])

    def chances(self, overall: Sequence[Row]) -> list[Row]:
        return [
            {"setting": ours["setting"], "beats": theirs["setting"]}
            | _named(
                "probability",
                statistics.chance_of_beating(
                    *(self._sample(json.dumps(row["labels"])) for row in (ours, theirs))
                ),
            )
            for ours, theirs in combinations(overall[:MOST_COMPARED], 2)
        ]

    def effects(self) -> list[Row]:
        """Of each value of a label beside its first, over the runs that are otherwise alike."""
        by_label: dict[str, dict[str, dict[str, np.ndarray]]] = defaultdict(lambda: defaultdict(dict))
        for (setting, env), scores in self._scores.items():
            labels = json.loads(setting)
            for key, value in labels.items():
                by_label[key][json.dumps(value)][json.dumps([labels | {key: None}, env])] = scores
        rows = []
        for key, by_value in by_label.items():
            (first, base), *others = by_value.items()
            for value, own in others if len(by_value) <= _MOST_VALUES else ():
                if shared := [rest for rest in own if rest in base]:
                    change = statistics.mean_difference(
                        *([side[rest] for rest in shared] for side in (own, base))
                    )
                    names = {"value": text_of(json.loads(value)), "instead_of": text_of(json.loads(first))}
                    rows.append({"setting": key, **names} | _named("effect", change) | {"pairs": len(shared)})
        return rows

    def _sample(self, setting: str) -> list[np.ndarray]:
        sample = [self._scores[setting, env] for env in self.envs if (setting, env) in self._scores]
        return sample if len(sample) == len(self.envs) else []


def _named(name: str, estimate: statistics.Estimate | None) -> Row:
    return dict(zip((name, "low", "high"), estimate or (None,) * 3, strict=True))
