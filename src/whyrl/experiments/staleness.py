"""Keeps results from before an edit of the environment, or of other code and files, apart from later ones."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.catalog import find_environment
from whyrl.config import user_code
from whyrl.core.errors import InputError, join_truncated, notice
from whyrl.envs.inspection.diagnosis import diagnose_env
from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour, source_digests
from whyrl.experiments.executors.local import LocalExecutor
from whyrl.experiments.folder import EXPERIMENT_FILE
from whyrl.experiments.planner import EnvSpec, RunSpec
from whyrl.runs.files import read_header, read_json, reading
from whyrl.runs.folder import RunFolder

_NEVER_MIXED = "Results are never mixed: choose another --out, or undo the change."


class StalenessCheck:
    """Compares what the results in `out` were made with to what is there now.

    `record` is the experiment's own. With `accept_edit`, the user says that edited code does what it did.
    """

    def __init__(self, out: Path, record: Mapping[str, Any], *, accept_edit: bool) -> None:
        self._out, self._accept_edit = out, accept_edit
        with reading(out / EXPERIMENT_FILE):
            self._recorded: dict[str, Fingerprint] = {**record.get("fingerprints", {})}
            self._accepted: set[str] = set(record.get("accepted_runs", ()))
        self._current: dict[str, Fingerprint] = {}
        self._unrepeatable: dict[str, bool] = {}

    @property
    def entries(self) -> dict[str, Any]:
        """Return what the experiment's record must keep for the next check."""
        return {"fingerprints": self._recorded | self._current, "accepted_runs": sorted(self._accepted)}

    def check_runs(self, cells: Sequence[RunSpec]) -> None:
        """Raise InputError if any of these runs was trained with what has changed since."""
        for cell in cells:
            record = _record_if_trained(self._out / cell.name)
            if encoder := cell.settings.get("encoder"):
                self.check_code(encoder, has_results=bool(record))
            for file in (cell.settings.get("start_from"), cell.settings.get("graph")):
                if isinstance(file, str):
                    self._check_file(file, has_results=bool(record))
            if record:
                self._check_run(cell, record)

    def check_env(self, env: EnvSpec, *, has_results: bool, old: Fingerprint | None = None) -> bool:
        """Return whether an edit was accepted. `old` is the results' own fingerprint, if they have one."""
        key = _digest(json.dumps(env, sort_keys=True).encode())
        old = old or self._recorded.get(key)
        if key not in self._current:
            self._current[key] = _fingerprint_of(env)
            if has_results and not old and not self._current[key].get("is_stock"):
                notice(f"The results in {self._out} do not record whether {env.name} has changed since.")
        if not (has_results and old):
            return False
        with reading(self._out):
            differs = same_behaviour(old, self._current[key]) is False
            edited = _edited_files(old, self._current[key])
        if differs and (edited or not self._is_unrepeatable(key, env)):
            raise InputError(
                f"The environment {env.name} has changed since the results in {self._out} were made: "
                f"the same seeded steps go differently. {_NEVER_MIXED}"
            )
        return self._accept(edited)

    def check_code(self, name: str, *, has_results: bool) -> None:
        """Check an encoder or a player, of which only the source files can be compared."""
        if name not in self._current:
            user_code.resolve(name)
            self._current[name] = {"sources": source_digests(name)}
        if has_results and name in self._recorded:
            with reading(self._out / EXPERIMENT_FILE):
                self._accept(_edited_files(self._recorded[name], self._current[name]))

    def _check_file(self, file: str, *, has_results: bool) -> None:
        if file not in self._current:
            with reading(Path(file)):
                self._current[file] = {"digest": _digest(Path(file).read_bytes())}
        if has_results and self._recorded.get(file, self._current[file]) != self._current[file]:
            raise InputError(
                f"{file} has changed since the runs in {self._out} began with it. {_NEVER_MIXED}"
            )

    def _check_run(self, cell: RunSpec, record: Mapping[str, Any]) -> None:
        assert cell.env is not None
        is_accepted = cell.name in self._accepted
        if self.check_env(cell.env, has_results=True, old=None if is_accepted else record.get("fingerprint")):
            self._accepted.add(cell.name)
        elif not is_accepted and record.get("env_changed_at") not in (None, [], [0]):
            self._accept([f"The environment of {cell.name}"])
            self._accepted.add(cell.name)

    def _accept(self, edited: Sequence[str]) -> bool:
        if edited and not self._accept_edit:
            raise InputError(
                f"{join_truncated(edited)} changed after work in {self._out} began, and whyrl cannot tell whether "
                f"that changes the results. {_NEVER_MIXED} If you know that it does not, add --accept-edit."
            )
        return bool(edited)

    def _is_unrepeatable(self, key: str, env: EnvSpec) -> bool:
        """Return whether each process gets other steps, as when a map is drawn unseeded at import."""
        if key not in self._unrepeatable:
            with contextlib.closing(LocalExecutor(1, cores_each=1)) as crew:
                again = crew.submit(0, _fingerprint_of, env).result()
            self._unrepeatable[key] = not again["steps"] or same_behaviour(self._current[key], again) is False
        return self._unrepeatable[key]


def _fingerprint_of(env: EnvSpec) -> Fingerprint:
    user_code.allow(env.name)  # It passed the gate when the job was planned.
    probed = diagnose_env(
        find_environment(env.name, env.args, env.max_episode_steps), max_items=env.max_items
    )
    probed.env_factory.close()
    return probed.fingerprint


def _edited_files(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [name for name, digest in old["sources"].items() if new["sources"].get(name, digest) != digest]


def _record_if_trained(path: Path) -> dict[str, Any]:
    """Return the run's record, or nothing if it has kept no steps, as when it failed before a checkpoint."""
    folder = RunFolder(path)
    with contextlib.suppress(InputError):
        record = read_json(folder.run_json)
        if record.get("status") == "finished" or read_header(folder.checkpoint).get("steps"):
            return record
    return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
