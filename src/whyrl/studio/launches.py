"""Starts `whyrl train` and `whyrl resume` as processes of their own, which outlive the studio."""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from whyrl.core.errors import InputError
from whyrl.runs.files import read_json, reading, write_json
from whyrl.studio.workspace import Workspace

_OUTPUT_BYTES = 20_000
_EXIT_SECONDS = 60


class Launch(NamedTuple):
    """The last process that the studio started for a run."""

    name: str
    process: psutil.Process | None  # None once it has ended
    output_file: Path
    modified: float

    def output(self) -> str:
        """Return the end of what the process has printed."""
        with contextlib.suppress(OSError), self.output_file.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            return file.read().decode(errors="replace")
        return ""

    def error(self) -> str:
        """Return the error that the process ended with, or "" if there was none."""
        output = "\n" + self.output()
        start = max(output.rfind("\nError: "), output.rfind("\nTraceback (most recent call last)"))
        return "" if self.process or start < 0 else output[start:].strip().removeprefix("Error: ")


class Launches:
    """Keeps a record and the output of each process, so that a later studio finds them too."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._lock = workspace, threading.Lock()

    def start(self, name: str, arguments: Sequence[str]) -> None:
        """Run `whyrl` with these arguments, for the run of that name."""
        with self._lock:
            if (earlier := self.find(name)) and earlier.process:
                raise InputError(f"{name} has been started already.")
            record = self._record_file(name)
            record.parent.mkdir(parents=True, exist_ok=True)
            self.forget(name)
            with record.with_suffix(".txt").open("xb") as output:
                process = psutil.Popen(
                    [sys.executable, "-P", "-u", "-m", "whyrl", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # so that Ctrl-C in the studio's terminal does not reach it
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            write_json(record, {"name": name, "pid": process.pid, "created": process.create_time()})
            threading.Thread(target=process.wait, daemon=True).start()  # It leaves no zombie.

    def wait_for_exit(self, name: str) -> None:
        """Wait for a run's process to end, which it does some time after it has recorded its result."""
        deadline = time.monotonic() + _EXIT_SECONDS
        # psutil's own wait would go on while an earlier studio's child is a zombie.
        while (launch := self.find(name)) and launch.process and time.monotonic() < deadline:
            time.sleep(0.05)

    def find(self, name: str) -> Launch | None:
        """Return the launch of a run, if there is one."""
        return self._read(self._record_file(name))

    def all(self) -> dict[str, Launch]:
        """Return every launch, by the name of its run."""
        launches = map(self._read, self._folder.glob("*.json"))
        return {launch.name: launch for launch in launches if launch}

    def forget(self, name: str) -> None:
        """Delete the record and the output of a launch."""
        for suffix in (".json", ".txt"):
            self._record_file(name).with_suffix(suffix).unlink(missing_ok=True)

    @property
    def _folder(self) -> Path:
        return self._workspace.path(".studio/launches")

    def _record_file(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:20]}.json"

    def _read(self, file: Path) -> Launch | None:
        output_file, process = file.with_suffix(".txt"), None
        with contextlib.suppress(InputError), reading(file):
            for path in (file, output_file):
                self._workspace.require_plain(path)
            record = read_json(file)
            with contextlib.suppress(psutil.Error):  # The number may since have gone to another process.
                found = psutil.Process(record["pid"])
                is_same = abs(found.create_time() - record["created"]) < 2 and "whyrl" in found.cmdline()
                process = found if is_same else None
            return Launch(str(record["name"]), process, output_file, output_file.stat().st_mtime)
        return None
