"""Compares configurations by the final scores of their runs.

A configuration is a set of runs that differ only in seed and environment. In a row, `setting` is its title.
"""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np

from whyrl.experiments.report import statistics
from whyrl.experiments.report.effects import Contrast, SeedGroup, find_contrasts
from whyrl.experiments.report.run_data import MEASURES, RunData, group_by
from whyrl.experiments.run_status import FAILED

MAX_COMPARED = 12  # configurations in a plot of curves, or in the table of probabilities
Row = dict[str, Any]


class Comparison:
    """The statistics of a report. Each method returns rows as `--json` gives them."""

    def __init__(self, runs: Sequence[RunData]) -> None:
        groups = group_by((run for run in runs if not run.repeat_of), lambda run: (run.title, run.env))
        self.groups = {(group[0].title, group[0].env): group for group in groups}
        self._labels = {title: group[0].labels for (title, _), group in self.groups.items()}
        self._returns = {
            key: np.array([run.result.mean_return for run in finished])
            for key, group in self.groups.items()
            if (finished := finished_runs(group))
        }
        self.envs = list(dict.fromkeys(env for _, env in self._returns))
        self._scores = self._normalized_returns() if len(self.envs) > 1 else self._returns
        seed_groups = [
            SeedGroup(finished_runs(self.groups[key]), scores) for key, scores in self._scores.items()
        ]
        self._contrasts = list(find_contrasts(seed_groups))

    def summary(self) -> list[Row]:
        """Return a row for each configuration in each environment, best first."""
        rows = []
        for (title, env), group in self.groups.items():
            finished = finished_runs(group)
            returns = [run.result.mean_return for run in finished if run.result.mean_return is not None]
            iqm = statistics.interquartile_mean([np.array(returns)]) if returns else None
            notes = [run.truncation_note for run in finished if run.truncation_note]
            rows.append(
                {
                    "env": env,
                    "setting": title,
                    "runs": len(group),
                    "finished": len(finished),
                    "failed": sum(run.result.status == FAILED for run in group),
                    "mean_return": _mean(returns),
                    **_estimate_fields("iqm", iqm),
                    "train_seconds": _mean([run.result.train_seconds for run in finished]),
                    "min_return": min(returns, default=None),
                    "max_return": max(returns, default=None),
                    "last_return": _mean([run.last_return for run in finished]),
                    "steps": _mean([run.result.steps for run in finished]),
                    "cut": min(notes, default=None),
                    **{name: _mean([run.measures[name] for run in finished]) for name in MEASURES},
                    "labels": group[0].labels,
                }
            )
        return sorted(
            rows, key=lambda row: (row["env"], -np.inf if row["iqm"] is None else row["iqm"]), reverse=True
        )

    def overall(self) -> list[Row]:
        """Return the IQM over all environments of each configuration that has a score in each, best first."""
        rows = []
        for title, labels in self._labels.items():
            if sample := self.sample(title):
                iqm = statistics.interquartile_mean(sample)
                rows.append({"setting": title, "labels": labels, **_estimate_fields("iqm", iqm)})
        return sorted(rows, key=lambda row: -row["iqm"])

    def probabilities(self, overall: Sequence[Row]) -> list[Row]:
        """Return the probability of improvement for each pair among the best rows of `overall`."""
        rows = []
        for better, worse in combinations([row["setting"] for row in overall[:MAX_COMPARED]], 2):
            probability = statistics.probability_of_improvement(self.sample(better), self.sample(worse))
            rows.append({"setting": better, "beats": worse, **_estimate_fields("probability", probability)})
        return rows

    def effects(self) -> list[Row]:
        """Return the effect of changing each setting from its first value, with all else equal."""
        rows = []
        for contrast in self._contrasts:
            if contrast.scores:
                samples = contrast.scores, contrast.baseline_scores
                probability = statistics.probability_of_improvement(*samples, correlated=True)
                rows.append(
                    {
                        **_change_fields(contrast),
                        **_estimate_fields("effect", statistics.mean_difference(*samples)),
                        "pairs": len(contrast.scores),
                        "probability": probability.value,
                        "probability_low": probability.low,
                        "probability_high": probability.high,
                    }
                )
        return rows

    def confounded(self) -> list[Row]:
        """Return the changes whose effect is unknown, because other settings changed with them."""
        return [
            {**_change_fields(contrast), "also_differ": contrast.confounders}
            for contrast in self._contrasts
            if not contrast.scores
        ]

    def sample(self, title: str) -> list[np.ndarray]:
        """Return a configuration's scores in each environment, or [] if it has none in some."""
        sample = [self._scores[title, env] for env in self.envs if (title, env) in self._scores]
        return sample if len(sample) == len(self.envs) else []

    def _normalized_returns(self) -> dict[tuple[str, str], np.ndarray]:
        """Return the returns scaled so that in each environment the worst run has 0 and the best has 1."""
        normalized = dict(self._returns)
        for env in self.envs:
            keys = [key for key in self._returns if key[1] == env]
            all_returns = np.concatenate([self._returns[key] for key in keys])
            low, width = all_returns.min(), np.ptp(all_returns) or 1
            normalized |= {key: (self._returns[key] - low) / width for key in keys}
        return normalized


def finished_runs(runs: Sequence[RunData]) -> list[RunData]:
    """Return the runs that have a final score."""
    return [run for run in runs if run.is_finished]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _estimate_fields(name: str, estimate: statistics.Estimate | None) -> Row:
    value, low, high = estimate or (None, None, None)
    return {name: value, "low": low, "high": high}


def _change_fields(contrast: Contrast) -> Row:
    return {"setting": contrast.setting, "value": contrast.value, "instead_of": contrast.baseline}
