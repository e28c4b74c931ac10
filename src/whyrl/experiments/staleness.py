"""Refuses to continue a job if its environment, other code or input files changed since it began."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.catalog.environments import find_environment
from whyrl.config import user_code
from whyrl.core.errors import InputError, join_truncated, notice
from whyrl.envs.inspection.diagnosis import diagnose_env
from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour, source_digests
from whyrl.experiments.executors.local import LocalExecutor
from whyrl.experiments.folder import ExperimentFolder
from whyrl.experiments.run_spec import EnvSpec, RunSpec
from whyrl.runs.files import read_json, reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.tensor_files import read_header

_NEVER_MIXED = "Results are never mixed: choose another --out, or undo the change."


class StalenessCheck:
    """Compares the fingerprints that an experiment's results were made with to the current ones.

    With `accept_edit`, the user vouches that edited source files behave as they did before.
    """

    def __init__(self, folder: ExperimentFolder, *, accept_edit: bool) -> None:
        self._out = folder.path
        self._record_file = folder.record_file
        self._accept_edit = accept_edit
        _, record = folder.read()
        with reading(self._record_file):
            self._recorded: dict[str, Fingerprint] = {**record.get("fingerprints", {})}
            self._accepted_runs: set[str] = set(record.get("accepted_runs", ()))
        self._current: dict[str, Fingerprint] = {}
        self._is_nondeterministic: dict[str, bool] = {}

    @property
    def record_fields(self) -> dict[str, Any]:
        """What experiment.json must hold for the next check."""
        return {"fingerprints": self._recorded | self._current, "accepted_runs": sorted(self._accepted_runs)}

    def check_runs(self, runs: Sequence[RunSpec]) -> None:
        """Raise InputError if any of these runs was trained with something that has changed since."""
        for run in runs:
            record = _record_if_trained(self._out / run.name)
            if user_code.is_code_name(run.settings["algorithm"]):
                self.check_code(run.settings["algorithm"], has_results=bool(record))
            if encoder := run.settings.get("encoder"):
                user_code.resolve(encoder)  # A wrong name is refused before any run starts.
                self.check_code(encoder, has_results=bool(record))
            for file in run.files:
                if user_code.names_code_not_a_file(file):  # a function that demonstrates
                    user_code.resolve(file)
                    self.check_code(file, has_results=bool(record))
                    continue
                self._check_file(file, has_results=bool(record))
            if record:
                self._check_run_env(run, record)

    def check_env(self, env: EnvSpec, *, has_results: bool, recorded: Fingerprint | None = None) -> bool:
        """Raise InputError if the environment has changed, and return whether an edit of it was accepted.

        `recorded` is a run's own fingerprint, to use in place of the experiment's.
        """
        key = _digest(json.dumps(env, sort_keys=True).encode())
        recorded = recorded or self._recorded.get(key)
        if key not in self._current:
            self._current[key] = _fingerprint_env(env)
            if has_results and not recorded and not self._current[key].get("is_stock"):
                notice(f"The results in {self._out} do not record whether {env.name} has changed since.")
        if not (has_results and recorded):
            return False
        with reading(self._out):
            behaves_differently = same_behaviour(recorded, self._current[key]) is False
            edited = _edited_files(recorded, self._current[key])
        if behaves_differently and (edited or not self._differs_between_processes(key, env)):
            raise InputError(
                f"The environment {env.name} has changed since the results in {self._out} were made: "
                f"the same seed and actions give different steps. {_NEVER_MIXED}"
            )
        self._require_accepted(edited)
        return bool(edited)

    def check_code(self, name: str, *, has_results: bool) -> None:
        """Raise InputError if the source files of an algorithm, an encoder or a player have been edited."""
        if name not in self._current:
            user_code.import_module_of(name)
            self._current[name] = {"sources": source_digests(name)}
        if has_results and name in self._recorded:
            with reading(self._record_file):
                self._require_accepted(_edited_files(self._recorded[name], self._current[name]))

    def _check_file(self, file: str, *, has_results: bool) -> None:
        if file not in self._current:
            with reading(Path(file)):
                self._current[file] = {"digest": _digest(Path(file).read_bytes())}
        if has_results and file in self._recorded and self._recorded[file] != self._current[file]:
            raise InputError(
                f"{file} has changed since the runs in {self._out} began with it. {_NEVER_MIXED}"
            )

    def _check_run_env(self, run: RunSpec, record: Mapping[str, Any]) -> None:
        assert run.env is not None
        # Once an edit is accepted, the run is held to the experiment's fingerprint and not to its own.
        was_accepted = run.name in self._accepted_runs
        own_fingerprint = None if was_accepted else record.get("fingerprint")
        if self.check_env(run.env, has_results=True, recorded=own_fingerprint):
            self._accepted_runs.add(run.name)
        elif not was_accepted and record.get("env_changed_at") not in (None, [], [0]):
            self._require_accepted([f"The environment of {run.name}"])
            self._accepted_runs.add(run.name)

    def _require_accepted(self, edited: Sequence[str]) -> None:
        if edited and not self._accept_edit:
            raise InputError(
                f"{join_truncated(edited)} changed after work in {self._out} began, and whyrl cannot tell "
                f"whether that changes the results. {_NEVER_MIXED} If you know that it does not, add "
                "--accept-edit."
            )

    def _differs_between_processes(self, key: str, env: EnvSpec) -> bool:
        """Return whether each process gets different steps, as when a map is drawn unseeded at import."""
        if key not in self._is_nondeterministic:
            with contextlib.closing(LocalExecutor(1, cores_per_worker=1)) as executor:
                other = executor.submit(0, _fingerprint_env, env).result()
            differs = same_behaviour(self._current[key], other) is False
            self._is_nondeterministic[key] = differs or not other["steps"]
        return self._is_nondeterministic[key]


@user_code.temporary_import_paths()
def _fingerprint_env(env: EnvSpec) -> Fingerprint:
    user_code.allow(env.name)  # It passed the trust gate when the job was planned.
    env_factory = find_environment(env.name, env.args, env.max_episode_steps)
    diagnosis = diagnose_env(env_factory, max_items=env.max_items)
    diagnosis.env_factory.close()
    return diagnosis.fingerprint


def _edited_files(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [name for name, digest in old["sources"].items() if new["sources"].get(name, digest) != digest]


def _record_if_trained(path: Path) -> dict[str, Any]:
    """Return a run's run.json, or {} if it has saved no steps, as when it failed before a checkpoint."""
    folder = RunFolder(path)
    with contextlib.suppress(InputError):
        record = read_json(folder.run_json)
        if record.get("status") == "finished" or read_header(folder.checkpoint).get("steps"):
            return record
    return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
