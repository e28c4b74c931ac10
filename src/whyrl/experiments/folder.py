"""An experiment's folder, which holds experiment.json and a folder for each run."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from whyrl.core.errors import InputError
from whyrl.core.version import FORMAT_VERSION
from whyrl.experiments.migrations import format_1_run_name, migrate_run
from whyrl.experiments.run_spec import RunSpec, settings_hash
from whyrl.runs.files import read_json, reading, require_known_format, write_json
from whyrl.runs.folder import require_plain_name
from whyrl.runs.locks import locked

EXPERIMENT_FILE = "experiment.json"
TOURNAMENT_FILE = "tournament.json"
FAILURE_FILE = "failure.txt"  # in the folder of a run that failed
MAX_FILE_BYTES = 2**28


class ExperimentFolder:
    """Reads and writes experiment.json, and refuses to mix the results of different jobs.

    The file lists the runs. For a search or a tournament, whose runs do not show the whole job, it also holds
    an `identity`: a hash of the job.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / EXPERIMENT_FILE

    def read(self) -> tuple[list[RunSpec], dict[str, Any]]:
        """Return the listed runs, and the whole record as saved. Both are empty if there is no experiment."""
        if not self.record_file.exists():
            return [], {}
        record = read_json(self.record_file, max_bytes=MAX_FILE_BYTES)
        require_known_format(record, self.record_file)
        runs = []
        with reading(self.record_file):
            for saved in record["runs"]:
                run = RunSpec(require_plain_name(saved["name"]), {**saved["labels"]}, {**saved["settings"]})
                runs.append(migrate_run(run, record["format_version"]))
        return runs, record

    def write(self, runs: Sequence[RunSpec], **fields: Any) -> None:
        """Replace experiment.json with one that lists `runs` and has the other `fields`."""
        saved = [{"name": run.name, "labels": run.labels, "settings": run.settings} for run in runs]
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **fields, "runs": saved})

    def with_existing_names(self, planned: Sequence[RunSpec]) -> list[RunSpec]:
        """Return the planned runs, each under the name that it already has in this folder, if any."""
        if not self.path.exists():
            return list(planned)
        return [run._replace(name=self._existing_name(run) or run.name) for run in planned]

    def require_same_grid(self, planned: Sequence[RunSpec]) -> None:
        """Raise InputError unless the planned runs all differ and include every listed run."""
        by_hash: dict[str, RunSpec] = {}
        for run in planned:
            first = by_hash.setdefault(settings_hash(run.settings), run)
            if first is not run:
                raise InputError(f"{first.title} and {run.title} are the same run.")
        listed, record = self.read()
        if missing := [run for run in listed if settings_hash(run.settings) not in by_hash]:
            self._refuse_other_job(_describe_difference(missing, planned))
        if record.get("identity"):
            self._refuse_other_job()

    def require_identity(self, *identities: str) -> None:
        """Raise InputError if the folder holds a job that has none of these identities."""
        _, record = self.read()
        if "identity" in record and record["identity"] not in identities:
            self._refuse_other_job()

    def require_no_tournament(self) -> None:
        """Raise InputError if the folder holds a tournament's results."""
        if (self.path / TOURNAMENT_FILE).exists():
            raise InputError(
                f"{self.path} already holds a {TOURNAMENT_FILE}, which is never overwritten. "
                "Choose another --out."
            )

    def locked(self) -> AbstractContextManager[None]:
        """Return a context in which no other process can run a job in this folder."""
        return locked(
            self.path, busy_message=f"Another process is running the job in {self.path}. Wait for it."
        )

    @cached_property
    def _listed_names(self) -> dict[str, str]:
        """The name of each run that was listed at first use, by the hash of its settings."""
        runs, _ = self.read()
        return {settings_hash(run.settings): run.name for run in runs}

    def _existing_name(self, run: RunSpec) -> str | None:
        if listed_name := self._listed_names.get(settings_hash(run.settings)):
            return listed_name
        # A run that was trained by a line of `--commands` is in no list.
        old_name = format_1_run_name(run)
        return old_name if (self.path / old_name).exists() else None

    def _refuse_other_job(self, difference: str = "") -> NoReturn:
        raise InputError(
            f"{self.path} holds the results of another job{difference}. "
            "Results are never mixed: choose another --out, or put the job back as it was."
        )


def _describe_difference(missing: Sequence[RunSpec], planned: Sequence[RunSpec]) -> str:
    """Return a clause that says how the first of the `missing` runs differs from the planned ones."""
    old = missing[0]
    for new in planned:
        if new.labels == old.labels and new.settings["seed"] == old.settings.get("seed"):
            return _describe_changed_setting(old.settings, new.settings)
    return f", with {len(missing):,} runs that this one lacks, such as {old.name}"


def _describe_changed_setting(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    for key in {**old, **new}:
        if settings_hash({key: old.get(key, "unset")}) != settings_hash({key: new.get(key, "unset")}):
            return f", in which {key} was {old.get(key, 'unset')} and not {new.get(key, 'unset')}"
    return ""
