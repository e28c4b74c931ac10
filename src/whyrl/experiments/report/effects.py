"""Isolates the effect of one setting, by pairing configurations that differ in nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.experiments.report.pooling import EXPERIMENT_LABEL, differing_keys
from whyrl.experiments.report.run_data import RunData, canonical_json
from whyrl.experiments.run_spec import format_value

_MAX_VALUES = 12  # A setting with more values, as in a search, has no effects shown.


class SeedGroup(NamedTuple):
    """The finished seeds of one configuration in one environment."""

    runs: Sequence[RunData]
    scores: np.ndarray  # [runs]


class Contrast(NamedTuple):
    """The scores with one value of a setting, beside those with its first value, the baseline."""

    setting: str
    value: str
    baseline: str
    scores: list[np.ndarray]  # one array for each pair of configurations that differ only in this setting
    baseline_scores: list[np.ndarray]
    confounders: list[str]  # the other settings that differed in the pairs that were left out


def find_contrasts(groups: Sequence[SeedGroup]) -> Iterator[Contrast]:
    """Yield a contrast for each value of each label that has a counterpart with the label's first value."""
    # By a label's key, then its value as JSON, then the group's context: its environment and other labels.
    index: dict[str, dict[str, dict[str, list[SeedGroup]]]] = defaultdict(dict)
    value_names = {}
    for group in groups:
        run = group.runs[0]
        labels = {key: run.labels[key] for key in run.job_labels or run.labels}
        for key, label in labels.items():
            if key != EXPERIMENT_LABEL:
                value = canonical_json(label)
                value_names[value] = format_value(label)
                context = canonical_json([labels | {key: None}, run.env])
                index[key].setdefault(value, defaultdict(list))[context].append(group)
    for key, by_value in index.items():
        if len(by_value) > _MAX_VALUES:
            continue
        names = {value: value_names[value] for value in by_value}
        if len(set(names.values())) < len(names):  # such as 1 and "1"
            names = {value: value for value in by_value}
        baseline, *values = by_value
        for value in values:
            pairs = [
                (group, baseline_group)
                for context, groups_in_context in by_value[value].items()
                for group in groups_in_context
                for baseline_group in by_value[baseline].get(context, ())
            ]
            if pairs:
                yield _contrast(key, names[value], names[baseline], pairs)


def _contrast(key: str, value: str, baseline: str, pairs: Sequence[tuple[SeedGroup, SeedGroup]]) -> Contrast:
    """Return the contrast over those of the pairs whose resolved settings differ only in `key`."""
    # Scores are keyed by resolved settings and seed, since a copy of an experiment is no new evidence.
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    baseline_scores: dict[str, dict[str, float]] = defaultdict(dict)
    confounders: list[str] = []
    for group, baseline_group in pairs:
        run, baseline_run = group.runs[0], baseline_group.runs[0]
        if differences := _other_differences(key, run, baseline_run):
            confounders += differences
            continue
        stratum = canonical_json([run.env, run.settings, baseline_run.settings])
        for by_seed, side in ((scores[stratum], group), (baseline_scores[stratum], baseline_group)):
            for seed_run, score in zip(side.runs, side.scores, strict=True):
                by_seed.setdefault(canonical_json(seed_run.seed), score)
    return Contrast(
        key,
        value,
        baseline,
        scores=[np.array(list(by_seed.values())) for by_seed in scores.values()],
        baseline_scores=[np.array(list(by_seed.values())) for by_seed in baseline_scores.values()],
        confounders=list(dict.fromkeys(confounders)),
    )


def _other_differences(key: str, first: RunData, second: RunData) -> list[str]:
    """Return the resolved settings that differ and that the label does not stand for, such as a preset's."""
    intended = [key]
    if key not in first.settings:  # A label such as a variant's name stands for all that the job set with it.
        intended += differing_keys([first.job_settings, second.job_settings])
    tables: list[Mapping[str, Any]] = [first.settings, second.settings]
    if first.settings.get("algorithm") != second.settings.get("algorithm"):
        # A top-level setting that only one algorithm has is part of that algorithm.
        shared = first.settings.keys() & second.settings.keys()
        tables = [{name: table[name] for name in table if name in shared or "." in name} for table in tables]
    return [name for name in differing_keys(tables) if name not in intended]
