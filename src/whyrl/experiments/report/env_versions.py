"""Separates the runs of an environment that was edited between them, since their scores do not compare."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from whyrl.config.user_code import is_code_name
from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour
from whyrl.experiments.report.run_data import RunData, canonical_json, group_by


def with_env_versions(runs: Sequence[RunData]) -> list[RunData]:
    """Return the runs with a version number added to their `env`, where an environment has several."""
    versioned_names: dict[Path, str] = {}
    for env_runs in group_by((run for run in runs if run.settings), lambda run: run.env):
        versions = _split_into_versions(env_runs)
        for number, version in enumerate(versions, 1):
            notes = [f"version {number}"] if len(versions) > 1 else []
            if steps := version.first.env_changed_at:
                notes.append(f"edited at step {' and '.join(map(str, steps))}")
            if notes:
                versioned_names |= {run.path: f"{run.env} ({', '.join(notes)})" for run in version.runs}
    return [run._replace(env=versioned_names.get(run.path, run.env)) for run in runs]


class _EnvVersion:
    """Runs between which nothing suggests that the environment changed."""

    def __init__(self, first: RunData) -> None:
        self.first = first
        self.runs: list[RunData] = []
        self._source_digests: dict[str, str] = {}
        self._fingerprints_by_args: dict[str, list[Fingerprint]] = defaultdict(list)

    def matches(self, run: RunData) -> bool:
        """Return whether a run's environment may be this version."""
        new = run.fingerprint
        if run.env_changed_at != self.first.env_changed_at:
            return False
        # Where only one side has a fingerprint, the user's own code may well have been edited.
        if (new is None) != (self.first.fingerprint is None) and is_code_name(str(run.settings.get("env"))):
            return False
        if new is None:
            return True
        if any(same_behaviour(old, new) is False for old in self._fingerprints_by_args[_env_arguments(run)]):
            return False
        return all(
            self._source_digests.get(file, digest) == digest for file, digest in new["sources"].items()
        )

    def add(self, runs: Sequence[RunData]) -> None:
        """Add runs that have the same arguments and fingerprint."""
        self.runs += runs
        if fingerprint := runs[0].fingerprint:
            self._fingerprints_by_args[_env_arguments(runs[0])].append(fingerprint)
            self._source_digests |= fingerprint["sources"]


def _split_into_versions(runs: Sequence[RunData]) -> list[_EnvVersion]:
    versions: list[_EnvVersion] = []
    for group in group_by(
        runs, lambda run: canonical_json([_env_arguments(run), run.fingerprint, run.env_changed_at])
    ):
        version = next((version for version in versions if version.matches(group[0])), None)
        if version is None:
            version = _EnvVersion(group[0])
            versions.append(version)
        version.add(group)
    return versions


def _env_arguments(run: RunData) -> str:
    """Return, as JSON, the settings that change a fingerprint without any edit."""
    prefixes = ("env_args.", "max_episode_steps")
    return canonical_json({key: value for key, value in run.settings.items() if key.startswith(prefixes)})
