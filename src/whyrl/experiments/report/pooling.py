"""Decides which runs are seeds of one configuration: the same environment and the same resolved settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.experiments.report.env_versions import with_env_versions
from whyrl.experiments.report.run_data import RunData, canonical_json, group_by
from whyrl.experiments.run_spec import format_labels, format_value

EXPERIMENT_LABEL = "experiment"  # keeps the runs of several experiments apart


def pool_runs(runs: Sequence[RunData]) -> list[RunData]:
    """Return the runs, titled so that those with one `env` and `title` differ only in their seeds.

    A run that has the same settings and seed as another is marked as its repeat.
    """
    pooled = [_label_changes_since_planning(run) for run in with_env_versions(runs)]
    pooled = _label_runs_outside_experiments(pooled)
    pooled = _label_remaining_differences(pooled)
    pooled = _mark_repeats(_add_titles(pooled))
    original_order = {run.path: index for index, run in enumerate(runs)}
    return sorted(pooled, key=lambda run: original_order[run.path])


def differing_keys(tables: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose values are not the same in all `tables`. A missing key counts as unset."""
    tables = list(tables)
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({canonical_json(table.get(key)) for table in tables}) > 1]


def _with_label(run: RunData, key: str) -> RunData:
    """Return the run with the setting `key` among its labels."""
    return run._replace(labels=run.labels | {key: run.settings.get(key)})


def _label_changes_since_planning(run: RunData) -> RunData:
    """Label a run of an experiment that was later extended or changed, even if all its seeds were."""
    if not (run.job_settings and run.settings):
        return run
    planned_steps = run.job_settings.get("steps")
    if isinstance(planned_steps, int | float) and planned_steps != run.settings.get("steps"):
        return _with_label(run, "steps")
    if run.settings.get("changes") and not run.job_settings.get("changes"):
        return _with_label(run, "changes")
    return run


def _label_runs_outside_experiments(runs: Sequence[RunData]) -> list[RunData]:
    """Label each by its algorithm, and by the settings that differ among that algorithm's runs in one env."""
    differing: dict[str, list[str]] = defaultdict(list)
    unlabelled = (run for run in runs if not run.job_labels)
    for group in group_by(unlabelled, lambda run: (_algorithm_name(run), run.env)):
        differing[_algorithm_name(group[0])] += differing_keys(run.settings for run in group)
    labelled = []
    for run in runs:
        labels: dict[str, Any] = {"algorithm": _algorithm_name(run)}
        labels |= {key: run.settings.get(key) for key in differing[_algorithm_name(run)]}
        labelled.append(run._replace(labels=run.labels or labels))
    return labelled


def _algorithm_name(run: RunData) -> str:
    """Return the name of a run's algorithm, without the folder of a user's file."""
    return Path(str(run.settings.get("algorithm", "?"))).name


def _label_remaining_differences(runs: Sequence[RunData]) -> list[RunData]:
    """Add labels, one setting at a time, until runs with the same labels have the same resolved settings."""
    labelled = []
    for group in group_by(runs, lambda run: (run.env, canonical_json(run.labels))):
        begun = group_by((run for run in group if run.settings), lambda run: canonical_json(run.settings))
        if keys := differing_keys(same_settings[0].settings for same_settings in begun):
            labelled += [run for run in group if not run.settings]
            split = [_with_label(run, keys[0]) for same_settings in begun for run in same_settings]
            labelled += _label_remaining_differences(split)
        else:
            labelled += group
    return labelled


def _add_titles(runs: Sequence[RunData]) -> list[RunData]:
    """Title each run by its labels. Labels that would read alike, such as 1 and "1", are shown as JSON."""
    titles = {}
    for run in runs:
        texts = {key: _format_label(key, value) for key, value in run.labels.items()}
        titles[canonical_json(run.labels)] = format_labels(texts)
    uses = Counter(titles.values())
    unique = {as_json: title if uses[title] == 1 else as_json for as_json, title in titles.items()}
    return [run._replace(title=unique[canonical_json(run.labels)]) for run in runs]


def _format_label(key: str, value: Any) -> str:
    match key, value:
        case "changes", [{"step": step, "settings": dict(changed)}, *later]:
            assignments = " ".join(f"{name}={format_value(new)}" for name, new in changed.items())
            return f"({assignments} from step {step}){_format_label(key, later) if later else ''}"
        case "changes", []:
            return "none"
    return format_value(value)


def _mark_repeats(runs: Sequence[RunData]) -> list[RunData]:
    """Of runs with the same settings and seed, count the first that has finished, whatever its score."""
    marked = [run for run in runs if not run.settings]
    begun = (run for run in runs if run.settings)
    for group in group_by(begun, lambda run: canonical_json([run.env, run.settings, run.seed])):
        group.sort(key=lambda run: (not run.is_finished, not run.job_labels))
        for index, run in enumerate(group):
            # Two experiments may share a baseline, and each keeps its own row for it.
            originals = (other for other in group[:index] if not run.job_labels or other.title == run.title)
            marked.append(run._replace(repeat_of=next((other.path for other in originals), None)))
    return marked
