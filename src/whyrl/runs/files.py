"""Files that are either whole or absent, and that run no code when they are opened."""

import contextlib
import errno
import json
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from whyrl.core.errors import InputError, RunError
from whyrl.core.state import State
from whyrl.core.version import FORMAT_VERSION, __version__

_MAX_JSON_BYTES = 16 * 2**20
_LARGE_BYTES = 2**16
_PARTIAL = ".partial"
_READER_SECONDS = 30.0


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` once it is safely on disk.

    It lies in a folder of its own, so that whatever a killed writer has left there can be found again.
    """
    scratch = path.with_name(f".{path.name}{_PARTIAL}")
    temporary = scratch / path.name
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        yield temporary
        with contextlib.suppress(OSError):  # Some disks have no modes.
            temporary.chmod(usual_mode)  # safetensors leaves a file that only its owner can read.
        _sync(temporary, os.O_RDWR)
        _replace(temporary, path)
        with contextlib.suppress(OSError):  # Windows and many network file systems cannot sync a folder.
            _sync(path.parent, os.O_RDONLY)
    except (OSError, SafetensorError) as error:
        raise write_failure(path, error) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_partial_files(folder: Path) -> None:
    """Remove what killed writers have left in one of a run's folders. The caller holds the run's lock."""
    for scratch in folder.glob(f".*{_PARTIAL}"):
        shutil.rmtree(scratch, ignore_errors=True)
    for pattern in (f".*{_PARTIAL}.*", ".tmp??????"):  # as format 1 and safetensors name theirs
        for file in filter(Path.is_file, folder.glob(pattern)):
            file.unlink(missing_ok=True)


def sync_descriptor(descriptor: int) -> None:
    """Put an open file on disk, on a file system that can."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def require_writable(path: Path, *, is_folder: bool) -> None:
    """Refuse an output path that cannot be written, so that it is found before the work. Creates nothing."""
    try:
        existing = next(place for place in (path, *path.absolute().parents) if place.exists())
        if existing == path and path.is_dir() != is_folder:
            found, wanted = ("a file", "a folder") if is_folder else ("a folder", "a file name")
            raise InputError(f"{path} is {found}. Give {wanted}.")
        tempfile.TemporaryFile(dir=path.parent if existing == path and not is_folder else existing).close()
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot write to {path}: {getattr(error, 'strerror', error)}.") from None


def write_failure(path: Path, error: Exception) -> RunError:
    return RunError(f"Could not write {path}: {getattr(error, 'strerror', None) or error}.")


def write_bytes(path: Path, content: bytes) -> Path:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return path


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path, *, max_bytes: int = _MAX_JSON_BYTES) -> dict[str, Any]:
    with reading(path):
        if path.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes >> 20} MB")
        return {**json.loads(path.read_bytes())}


def read_metrics(path: Path) -> Iterator[dict[str, Any]]:
    """Skips a line that a kill has cut short."""
    with path.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):
                yield {**json.loads(line)}


def write_arrays(path: Path, arrays: State, header: dict[str, Any]) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides say.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays), **header}
    with atomic_write(path) as temporary:
        save_file(arrays, temporary, {"whyrl": json.dumps(header)})


def read_header(path: Path) -> dict[str, Any]:
    with reading(path), safe_open(path, "numpy") as file:
        if "whyrl" not in (file.metadata() or {}):
            raise InputError(f"{path} is a safetensors file, but whyrl did not write it.")
        header = {**json.loads(file.metadata()["whyrl"])}
    require_known_format(header, path)
    return header


def read_arrays(path: Path, *, into: State | None = None) -> tuple[State, dict[str, Any]]:
    """A large array is read `into` the top of the one of its name, so that a replay is never held twice."""
    header = read_header(path)
    with reading(path), safe_open(path, "numpy") as file:
        arrays = _read_in_place(path, into) if into else {}
        arrays |= {name: file.get_tensor(name) for name in set(file.keys()) - set(arrays)}
        if _checksum(arrays) != header["checksum"]:
            raise ValueError("its contents do not match their checksum")
    return arrays, header


def require_known_format(content: dict[str, Any], path: Path) -> None:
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
    """Whatever goes wrong while making sense of a file is the file's fault."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (
        SafetensorError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError,
        RecursionError, MemoryError,
    ) as error:  # fmt: skip
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(f"{path} is damaged or is not whyrl's ({reason}). Restore it from a copy.") from None


def _read_in_place(path: Path, into: State) -> State:
    """Of a file whose layout safetensors has checked. It takes the arrays of bytes, which frames are."""
    arrays = {}
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        for name, entry in entries.items():
            room = into.get(name)
            if room is None or room.nbytes < _LARGE_BYTES or entry["dtype"] != "U8" or room.dtype != np.uint8:
                continue
            if (target := room[: entry["shape"][0]]).shape == tuple(entry["shape"]) and target.size:
                file.seek(start + entry["data_offsets"][0])
                file.readinto(target.data.cast("B"))
                arrays[name] = target
    return arrays


def _checksum(arrays: State) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _replace(source: Path, target: Path) -> None:
    """Rename over `target`. Windows refuses while a reader or a virus scanner has it open, so wait."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
