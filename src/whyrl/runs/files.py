"""Atomic writes, JSON files, and clear errors for files that cannot be read or written."""

import contextlib
import errno
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from whyrl.core.errors import InputError, RunError
from whyrl.core.version import FORMAT_VERSION, __version__

_MAX_JSON_BYTES = 16 * 2**20
_PARTIAL_SUFFIX = ".partial"
_RENAME_TIMEOUT_SECONDS = 30.0
_DAMAGED_FILE_ERRORS = (
    SafetensorError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    AssertionError,
    RecursionError,
    MemoryError,
)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` once it is safely on disk.

    The temporary file has a folder of its own, so that whatever a killed writer leaves there can be found.
    """
    scratch = path.with_name(f".{path.name}{_PARTIAL_SUFFIX}")
    temporary = scratch / path.name
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        temporary.touch()
        default_mode = temporary.stat().st_mode
        yield temporary
        with contextlib.suppress(OSError):  # Some file systems have no modes.
            temporary.chmod(default_mode)  # safetensors leaves a file that only its owner can read.
        _sync_path(temporary, os.O_RDWR)
        _rename_over(temporary, path)
        with contextlib.suppress(OSError):  # Windows and many network file systems cannot sync a folder.
            _sync_path(path.parent, os.O_RDONLY)
    except (OSError, SafetensorError) as error:
        raise write_failure(path, error) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_partial_files(folder: Path) -> None:
    """Remove what killed writers have left in one of a run's folders. The caller holds the run's lock."""
    for scratch in folder.glob(f".*{_PARTIAL_SUFFIX}"):
        shutil.rmtree(scratch, ignore_errors=True)
    for pattern in (f".*{_PARTIAL_SUFFIX}.*", ".tmp??????"):  # temporary files of format 1 and of safetensors
        for file in filter(Path.is_file, folder.glob(pattern)):
            file.unlink(missing_ok=True)


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file to disk, unless its file system does not support that."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def require_writable(path: Path, *, is_folder: bool) -> None:
    """Raise InputError if an output path cannot be written. This creates nothing."""
    try:
        existing = next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
        if existing == path and is_folder and not path.is_dir():
            raise InputError(f"{path} is a file. Give a folder.")
        if existing == path and not is_folder:
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give a file name.")
            existing = path.parent
        tempfile.TemporaryFile(dir=existing).close()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write to {path}: {getattr(error, 'strerror', error)}.") from None


def write_failure(path: Path, error: Exception) -> RunError:
    """Return the RunError that reports a failed write."""
    return RunError(f"Could not write {path}: {getattr(error, 'strerror', None) or error}.")


def write_bytes(path: Path, content: bytes) -> Path:
    """Write a file atomically, and return its path."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return path


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object atomically."""
    write_bytes(path, json.dumps(dict(content), indent=2).encode() + b"\n")


def read_json(path: Path, *, max_bytes: int = _MAX_JSON_BYTES) -> dict[str, Any]:
    """Return the JSON object in a file, or raise InputError if it holds anything else."""
    with reading(path):
        if path.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes >> 20} MB")
        return {**json.loads(path.read_bytes())}


def require_known_format(content: dict[str, Any], path: Path) -> None:
    """Raise InputError unless this release can read the `format_version` in a file's `content`."""
    version = content.get("format_version")
    with reading(path):
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that "
            f"whyrl {__version__} reads. Upgrade whyrl."
        )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn errors from reading a file, or from using its contents, into an InputError that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGED_FILE_ERRORS as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(f"{path} is damaged or is not whyrl's ({reason}). Restore it from a copy.") from None


def _sync_path(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _rename_over(source: Path, target: Path) -> None:
    """Rename `source` to `target`, with retries, since Windows refuses while another process has it open."""
    deadline = time.monotonic() + _RENAME_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
