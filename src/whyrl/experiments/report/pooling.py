"""Which runs are seeds of one setting: the same environment, the same resolved settings, each seed once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from whyrl.experiments.planner import format_labels, format_value
from whyrl.experiments.report.env_versions import with_env_versions
from whyrl.experiments.report.run_data import RunData, canonical_json, group_by
from whyrl.experiments.run_status import FINISHED

EXPERIMENT = "experiment"  # the label that keeps apart the runs of several experiments


def pool_runs(entries: Sequence[RunData]) -> list[RunData]:
    """Return the entries, named so that runs with one `env` and `title` are alike, with repeats marked."""
    named = with_env_versions(entries)
    named = _titled(_with_hidden_differences(_with_loose_labels(list(map(_with_departures, named)))))
    order = {entry.path: place for place, entry in enumerate(entries)}
    return sorted(_with_repeats_marked(named), key=lambda entry: order[entry.path])


def differing_keys(tables: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose values are not the same in all `tables`. A missing key counts as unset."""
    tables = list(tables)
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({canonical_json(table.get(key)) for table in tables}) > 1]


def _with_departures(entry: RunData) -> RunData:
    """Label a run of an experiment that was extended or changed, even where all its seeds were."""
    if not (entry.planned and entry.settings):
        return entry
    steps = entry.planned.get("steps")
    if isinstance(steps, int | float) and steps != entry.settings.get("steps"):
        return entry._replace(labels=entry.labels | {"steps": entry.settings.get("steps")})
    if entry.settings.get("changes") and not entry.planned.get("changes"):
        return entry._replace(labels=entry.labels | {"changes": entry.settings["changes"]})
    return entry


def _with_loose_labels(entries: Sequence[RunData]) -> list[RunData]:
    """Label runs outside an experiment by algorithm, and by what differs between its runs in one env."""
    differing: dict[str, dict[str, None]] = defaultdict(dict)
    for runs in group_by((e for e in entries if not e.job_labels), lambda e: (_algorithm(e), e.env)):
        differing[_algorithm(runs[0])] |= dict.fromkeys(differing_keys(entry.settings for entry in runs))
    labelled = []
    for entry in entries:
        own = {key: entry.settings.get(key) for key in differing[_algorithm(entry)]}
        labelled.append(entry._replace(labels=entry.labels or {"algorithm": _algorithm(entry)} | own))
    return labelled


def _algorithm(entry: RunData) -> str:
    return str(entry.settings.get("algorithm", "?"))


def _with_hidden_differences(entries: Sequence[RunData]) -> list[RunData]:
    """Add labels until runs with the same labels have the same resolved settings."""
    done = []
    for runs in group_by(entries, lambda entry: (entry.env, canonical_json(entry.labels))):
        kinds = group_by(
            (entry for entry in runs if entry.settings), lambda entry: canonical_json(entry.settings)
        )
        if keys := differing_keys(kind[0].settings for kind in kinds):
            done += [entry for entry in runs if not entry.settings]
            begun = [entry for kind in kinds for entry in kind]
            labelled = [e._replace(labels=e.labels | {keys[0]: e.settings.get(keys[0])}) for e in begun]
            done += _with_hidden_differences(labelled)
        else:
            done += runs
    return done


def _titled(entries: Sequence[RunData]) -> list[RunData]:
    labels = {canonical_json(entry.labels): entry.labels for entry in entries}
    titles = {
        key: format_labels({k: _label_text(k, v) for k, v in own.items()}) for key, own in labels.items()
    }
    uses = Counter(titles.values())
    titles = {key: title if uses[title] == 1 else key for key, title in titles.items()}  # such as 1 and "1"
    return [entry._replace(title=titles[canonical_json(entry.labels)]) for entry in entries]


def _label_text(key: str, value: Any) -> str:
    match key, value:
        case "changes", [{"step": step, "settings": dict(changed)}, *later]:
            values = " ".join(f"{name}={format_value(new)}" for name, new in changed.items())
            return f"({values} from step {step}){_label_text(key, later) if later else ''}"
        case "changes", []:
            return "none"
    return format_value(value)


def _with_repeats_marked(entries: Sequence[RunData]) -> list[RunData]:
    """Of runs with the same settings and seed, count the first that has finished, whatever its score."""
    marked = [entry for entry in entries if not entry.settings]
    begun = (entry for entry in entries if entry.settings)
    for runs in group_by(begun, lambda entry: canonical_json([entry.env, entry.settings, entry.seed])):
        runs.sort(key=lambda entry: (entry.outcome.status != FINISHED, not entry.job_labels))
        for place, entry in enumerate(runs):
            # Two experiments may share a baseline. Each keeps its own row.
            earlier = (other for other in runs[:place] if not entry.job_labels or other.title == entry.title)
            marked.append(entry._replace(repeat_of=next((other.path for other in earlier), None)))
    return marked
