"""The versions of an environment that was edited between runs. Each has its own scale of scores."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from whyrl.config.user_code import is_code_name
from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour
from whyrl.experiments.report.run_data import RunData, canonical_json, group_by


class _Version:
    """Runs between which nothing suggests that the environment changed."""

    def __init__(self, first: RunData) -> None:
        self.first, self.runs, self._sources = first, list[RunData](), dict[str, str]()
        self._by_arguments: dict[str, list[Fingerprint]] = defaultdict(list)

    def admits(self, run: RunData) -> bool:
        new = run.fingerprint
        if run.env_changed_at != self.first.env_changed_at:
            return False
        # Where only one side has a fingerprint, the user's own code may well have been edited.
        if (new is None) != (self.first.fingerprint is None) and is_code_name(str(run.settings.get("env"))):
            return False
        if new is None:
            return True
        if any(same_behaviour(old, new) is False for old in self._by_arguments[_arguments(run)]):
            return False
        return all(self._sources.get(name, digest) == digest for name, digest in new["sources"].items())

    def add(self, runs: Sequence[RunData]) -> None:
        """Add runs that have the same arguments and fingerprint."""
        self.runs += runs
        if fingerprint := runs[0].fingerprint:
            self._by_arguments[_arguments(runs[0])].append(fingerprint)
            self._sources |= fingerprint["sources"]


def with_env_versions(entries: Sequence[RunData]) -> list[RunData]:
    """Return the entries with the version in their `env`, where an environment has several."""
    names: dict[Path, str] = {}
    for runs in group_by((entry for entry in entries if entry.settings), lambda entry: entry.env):
        versions: list[_Version] = []
        for same in group_by(
            runs, lambda e: canonical_json([_arguments(e), e.fingerprint, e.env_changed_at])
        ):
            if (version := next((known for known in versions if known.admits(same[0])), None)) is None:
                versions.append(version := _Version(same[0]))
            version.add(same)
        for number, version in enumerate(versions, 1):
            notes = [f"version {number}"] if len(versions) > 1 else []
            if steps := version.first.env_changed_at:
                notes.append(f"edited at step {' and '.join(map(str, steps))}")
            if notes:
                names |= {run.path: f"{run.env} ({', '.join(notes)})" for run in version.runs}
    return [entry._replace(env=names.get(entry.path, entry.env)) for entry in entries]


def _arguments(run: RunData) -> str:
    """Return the settings that change a fingerprint without any edit."""
    return canonical_json(
        {k: v for k, v in run.settings.items() if k.startswith(("env_args.", "max_episode_steps"))}
    )
