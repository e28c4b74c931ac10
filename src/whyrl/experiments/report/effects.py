"""The effect of a setting, from pairs of groups of runs whose resolved settings differ in nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.experiments.planner import format_value
from whyrl.experiments.report.pooling import EXPERIMENT, differing_keys
from whyrl.experiments.report.run_data import RunData, canonical_json

_MOST_VALUES = 12  # of a setting whose effect is shown


class Group(NamedTuple):
    """The finished seeds of one setting in one environment."""

    runs: Sequence[RunData]
    scores: np.ndarray


class Contrast(NamedTuple):
    """One value of a label against its first value."""

    setting: str
    value: str
    instead_of: str
    ours: list[np.ndarray]  # the scores with `value`, for each pair that is otherwise alike
    theirs: list[np.ndarray]
    confounders: list[str]  # what else differed in the pairs that were left out


def contrasts(groups: Sequence[Group]) -> Iterator[Contrast]:
    """Yield a contrast for each value of each label that has a counterpart with the label's first value."""
    by_label: dict[str, dict[str, dict[str, list[Group]]]] = defaultdict(dict)
    texts = {}
    for group in groups:
        run = group.runs[0]
        labels = {key: run.labels[key] for key in run.job_labels or run.labels}
        for key in (key for key in labels if key != EXPERIMENT):
            texts[value := canonical_json(labels[key])] = format_value(labels[key])
            rest = canonical_json([labels | {key: None}, run.env])
            by_label[key].setdefault(value, defaultdict(list))[rest].append(group)
    for key, by_value in by_label.items():
        (first, base), *others = by_value.items()
        is_ambiguous = len({texts[value] for value in by_value}) < len(by_value)
        for value, own in others if len(by_value) <= _MOST_VALUES else ():
            pairs = [(a, b) for rest in own for a in own[rest] for b in base.get(rest, ())]
            names = (value, first) if is_ambiguous else (texts[value], texts[first])
            if pairs:
                yield Contrast(key, names[0], names[1], *_alike(key, pairs))


def _alike(
    key: str, pairs: Sequence[tuple[Group, Group]]
) -> tuple[list[np.ndarray], list[np.ndarray], list[str]]:
    """Return both sides' scores in the pairs that are otherwise alike, and what differs in the others."""
    # By resolved settings and seed, since a copy of an experiment is no new evidence.
    strata: dict[str, tuple[dict[str, float], dict[str, float]]] = defaultdict(lambda: ({}, {}))
    confounders: dict[str, None] = {}
    for pair in pairs:
        ours, theirs = (group.runs[0] for group in pair)
        if others := _other_differences(key, ours, theirs):
            confounders |= dict.fromkeys(others)
            continue
        for side, group in zip(
            strata[canonical_json([ours.env, ours.settings, theirs.settings])], pair, strict=True
        ):
            for run, score in zip(*group, strict=True):
                side.setdefault(canonical_json(run.seed), score)
    sides = [[np.array(list(stratum[side].values())) for stratum in strata.values()] for side in (0, 1)]
    return sides[0], sides[1], list(confounders)


def _other_differences(key: str, ours: RunData, theirs: RunData) -> list[str]:
    """Return the resolved settings that differ and that the label does not stand for, such as a preset's."""
    # A label that is no setting, such as a variant's name, stands for all that the job chose with it.
    chosen = [key] if key in ours.settings else [key, *differing_keys([ours.planned, theirs.planned])]
    tables: list[Mapping[str, Any]] = [ours.settings, theirs.settings]
    if ours.settings.get("algorithm") != theirs.settings.get("algorithm"):
        shared = ours.settings.keys() & theirs.settings.keys()  # The rest are part of their algorithm.
        tables = [{k: v for k, v in table.items() if k in shared or "." in k} for table in tables]
    return [name for name in differing_keys(tables) if name not in chosen]
