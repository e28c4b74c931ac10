"""The run folder: the paths of its files, its record run.json, and its lock."""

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

from whyrl.config.names import Names
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, short_repr
from whyrl.core.version import FORMAT_VERSION, __version__
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import read_json, reading, remove_partial_files, require_known_format, write_json
from whyrl.runs.locks import is_locked, locked
from whyrl.runs.record import require_result_types
from whyrl.runs.saved_settings import parse_saved_settings
from whyrl.system.shell import quote

TRAINING_PACKAGES = ("torch", "numpy", "numba", "gymnasium")  # Their versions can change what is learned.


class RunFolder:
    """The folder of one training run, which need not exist yet. docs/runs.md describes its files."""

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
        self.stop_request = self.requests / "stop"
        self.names = path / "names.json"
        self.causal = CausalFiles(path)

    def __str__(self) -> str:
        """Return the path, quoted for use in a shell command."""
        text = str(self.path)
        return quote(f"./{text}" if text.startswith("-") else text)

    @property
    def default_policy(self) -> Path:
        """The policy file that `whyrl.load` opens: the best one, or the latest if there is no best."""
        return self.best_policy if self.best_policy.exists() else self.latest_policy

    def kept_policy(self, step: int) -> Path:
        """Return the path for the policy that is kept from an evaluation at `step`."""
        return self.policies / f"step-{step:010d}.safetensors"

    def kept_policies(self) -> list[Path]:
        """Return the policy files that were kept from evaluations, oldest first."""
        return sorted(self.policies.glob("step-*.safetensors"))

    def require_unused(self) -> None:
        """Raise InputError if a new run here would overwrite anything."""
        if self.path.is_file():
            raise InputError(f"{self} is a file. Give a folder for the run.")
        if self.run_json.exists():
            raise InputError(
                f"{self} already holds a run, which is never overwritten. "
                f"Choose another --out, or continue it with: whyrl resume {self}"
            )
        for output in self._outputs:
            if output.exists():
                raise InputError(f"A run would overwrite {output}. Choose another --out.")

    def require_run(self) -> None:
        """Raise InputError unless this folder holds a run."""
        if not self.run_json.is_file():
            nested_run = next(self.path.glob("*/run.json"), None)
            hint = f" It holds runs, such as {RunFolder(nested_run.parent)}." if nested_run else ""
            raise InputError(f"{self} is not a run folder: it has no run.json.{hint}")

    def read_record(self) -> dict[str, Any]:
        """Return the contents of run.json as they were saved. This imports none of the code that it names."""
        self.require_run()
        record = read_json(self.run_json)
        require_known_format(record, self.run_json)
        with reading(self.run_json):
            require_result_types(record)
        return record

    def read(self, *, allow_import: bool = False) -> tuple[Settings, dict[str, Any]]:
        """Return the run's settings and the contents of run.json.

        A user's algorithm is imported through the trust gate, since it defines the class of the settings.
        """
        record = self.read_record()
        return parse_saved_settings(record, self.run_json, allow_import=allow_import), record

    def read_names(self) -> Names:
        """Return the user's names for the parts of the run's environment, which may be empty."""
        if not self.names.exists():
            return Names()
        try:
            return Names.parse(self.names)
        except InputError as error:
            raise InputError(f"{error} Mend or delete {self.names}.") from None

    def create(self, settings: Settings, *, name: str, **entries: Any) -> None:
        """Write the run.json of a new run, with any further `entries`."""
        record = {
            "format_version": FORMAT_VERSION,
            "name": name,
            "id": uuid.uuid4().hex,
            "seed": settings.seed,
            "status": "running",
            "versions": versions(),
            "settings": settings.to_dict(),
            **entries,
        }
        write_json(self.run_json, record)

    def update(self, **entries: Any) -> None:
        """Change entries of run.json. New settings bring an older record into the current format."""
        record = read_json(self.run_json)
        if "settings" in entries and record["format_version"] < FORMAT_VERSION:
            record.setdefault("migrated_from", record["format_version"])
            record |= {"format_version": FORMAT_VERSION, "id": record.get("id") or uuid.uuid4().hex}
        write_json(self.run_json, record | entries)

    def run_id(self) -> str | None:
        """Return the id by which policy files are matched to this run, or None if it has none."""
        return read_json(self.run_json).get("id")

    def remove_partial_files(self) -> None:
        """Remove what a killed process left half written or unanswered. The caller holds the lock."""
        self.stop_request.unlink(missing_ok=True)
        for folder in (self.path, self.policies, self.videos):
            remove_partial_files(folder)

    def discard(self) -> None:
        """Delete the files of a run that saved no step. `require_unused` ensured that the run made them."""
        for output in (self.run_json, *self._outputs):
            if output.is_dir():
                shutil.rmtree(output)
            output.unlink(missing_ok=True)

    def set_aside(self) -> Path:
        """Move the run into a new folder under attempts/, and return that folder's path."""
        paths = (self.path / "attempts" / str(number) for number in itertools.count(1))
        attempt = next(path for path in paths if not path.exists())
        self._move_to(RunFolder(attempt))
        return attempt

    def bring_back(self, attempt: Path) -> None:
        """Move a run that was set aside back into this folder, which holds no run."""
        RunFolder(attempt)._move_to(self)
        shutil.rmtree(attempt)  # Only its lock is left.

    def locked(self) -> AbstractContextManager[None]:
        """Return a context that holds the folder's lock, or raises InputError if another process does."""
        return locked(
            self.path, busy_message=f"Another process is training {self}. Stop it first, or wait for it."
        )

    def is_running(self) -> bool:
        """Return whether a process is training this run."""
        return is_locked(self.path)

    def _move_to(self, target: "RunFolder") -> None:
        with self.locked(), target.locked():
            target.require_unused()
            for output in (*self._outputs, self.run_json):
                if output.exists():
                    output.rename(target.path / output.name)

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
    """Return the versions of the software, and the kind of processor, that this process trains with."""
    from llvmlite.binding import get_host_cpu_name

    return {
        "whyrl": __version__,
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in TRAINING_PACKAGES},
        "processor": get_host_cpu_name(),
    }


def require_plain_name(name: str) -> str:
    """Return `name`, or raise InputError if it is not the name of a single folder."""
    if not name.strip(". ") or re.search(r"[/\\\0]", name):
        raise InputError(f"The run name {short_repr(name)} should be a plain name. Give a path with --out.")
    return name


def unused_name(kind: str, env: str) -> str:
    """Return a name for a new folder in runs/, from an algorithm or a command, `env` and the time."""
    kind = Path(kind.partition(":")[0]).stem  # A user's algorithm goes by its file or module.
    env = env.rpartition(":")[2].partition("#")[0]
    stem = re.sub(r"[^\w.]+", "-", f"{kind[:60]}-{env[:60]}-{time.strftime('%Y%m%d-%H%M%S')}").lstrip("-")
    # The process id keeps apart runs that a script starts within the same second.
    names = (f"{stem}-{os.getpid() + attempt}" for attempt in itertools.count())
    return next(name for name in names if not Path("runs", name).exists())
