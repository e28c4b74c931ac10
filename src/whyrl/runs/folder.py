"""A run folder: where its files lie, what run.json says, and who may write to it."""

import itertools
import os
import platform
import re
import shutil
import time
import uuid
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import Any

from whyrl.catalog import find_algorithm
from whyrl.config.settings import Settings
from whyrl.config.validation import validate
from whyrl.core.errors import InputError, short_repr
from whyrl.core.version import FORMAT_VERSION, __version__
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import read_json, reading, remove_partial_files, require_known_format, write_json
from whyrl.runs.locks import is_locked, locked
from whyrl.runs.migrations import migrate_settings
from whyrl.system.shell import quote


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_json = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.checkpoint = path / "checkpoint.safetensors"
        self.policies = path / "policies"
        self.best_policy = self.policies / "best.safetensors"
        self.latest_policy = self.policies / "latest.safetensors"
        self.curve = path / "curve.png"
        self.videos = path / "videos"
        self.requests = path / "requests"
        self.causal = CausalFiles(path)

    def __str__(self) -> str:
        """As it is typed in a shell."""
        text = str(self.path)
        return quote(f"./{text}" if text.startswith("-") else text)

    @property
    def default_policy(self) -> Path:
        return self.best_policy if self.best_policy.exists() else self.latest_policy

    def kept_policy(self, step: int) -> Path:
        return self.policies / f"step-{step:010d}.safetensors"

    def kept_policies(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.policies.glob("step-*.safetensors"))

    def require_unused(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self} is a file. Give a folder for the run.")
        if self.run_json.exists():
            raise InputError(
                f"{self} already holds a run, which is never overwritten. "
                f"Choose another --out, or go on with: whyrl resume {self}"
            )
        for taken in filter(Path.exists, self._outputs):
            raise InputError(f"A run would overwrite {taken}. Choose another --out.")

    def require_run(self) -> None:
        if not self.run_json.is_file():
            inner = next(self.path.glob("*/run.json"), None)
            hint = f" It holds runs, such as {RunFolder(inner.parent)}." if inner else ""
            raise InputError(f"{self} is not a run folder: it has no run.json.{hint}")

    def read(self) -> tuple[Settings, dict[str, Any]]:
        self.require_run()
        record = read_json(self.run_json)
        require_known_format(record, self.run_json)
        return parse_saved_settings(record, self.run_json), record

    def create(self, settings: Settings, *, name: str, fingerprint: dict[str, Any] | None = None) -> None:
        record = {"format_version": FORMAT_VERSION, "name": name, "id": uuid.uuid4().hex}
        record |= {"seed": settings.seed, "status": "running", "versions": versions()}
        write_json(self.run_json, record | {"settings": settings.to_dict(), "fingerprint": fingerprint})

    def update(self, **entries: Any) -> None:
        """Change entries of run.json. New settings bring an older record into the current format."""
        record = read_json(self.run_json)
        if "settings" in entries and record["format_version"] < FORMAT_VERSION:
            record.setdefault("migrated_from", record["format_version"])
            record |= {"format_version": FORMAT_VERSION, "id": record.get("id") or uuid.uuid4().hex}
        write_json(self.run_json, record | entries)

    def run_id(self) -> str | None:
        """Return what ties this run's policy files to it."""
        return read_json(self.run_json).get("id")

    def remove_partial_files(self) -> None:
        for folder in (self.path, self.policies, self.videos):
            remove_partial_files(folder)

    def discard(self) -> None:
        """Takes back a run that was refused before its first step. `require_vacant` made these ours."""
        for output in (self.run_json, *self._outputs):
            if output.is_dir():
                shutil.rmtree(output)
            output.unlink(missing_ok=True)

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path, busy_message=f"Another process is training {self}. Stop it first, or wait for it."
        )

    def is_running(self) -> bool:
        return is_locked(self.path)

    @property
    def _outputs(self) -> tuple[Path, ...]:
        return (
            self.metrics,
            self.tensorboard,
            self.checkpoint,
            self.policies,
            self.curve,
            self.videos,
            self.requests,
            *self.causal.paths,
        )


def versions() -> dict[str, str]:
    """Return the software and the kind of processor that this process trains with."""
    from llvmlite.binding import get_host_cpu_name

    found = {"whyrl": __version__, "python": platform.python_version()}
    found |= {package: metadata.version(package) for package in ("torch", "numpy", "numba", "gymnasium")}
    return found | {"processor": get_host_cpu_name()}


def require_plain_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\0]", name):
        raise InputError(f"The run name {short_repr(name)} should be a plain name. Give a path with --out.")
    return name


def unused_name(kind: str, env: str) -> str:
    """For a new folder in runs/."""
    env = env.rpartition(":")[2].partition("#")[0]
    stem = re.sub(r"[^\w.]+", "-", f"{kind}-{env[:60]}-{time.strftime('%Y%m%d-%H%M%S')}")
    # The process id keeps apart runs that a script starts within the same second.
    names = (f"{stem}-{os.getpid() + attempt}" for attempt in itertools.count())
    return next(name for name in names if not Path("runs", name).exists())


def parse_saved_settings(content: dict[str, Any], path: Path) -> Settings:
    with reading(path):
        data = migrate_settings(content["settings"], content["format_version"])
        try:
            return validate(find_algorithm(data["algorithm"]).settings, data)
        except InputError as error:
            raise InputError(f"The settings in {path} are damaged, or from a newer whyrl: {error}") from None
