"""Reading and writing safetensors files: named arrays with a JSON header and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from whyrl.core.errors import InputError
from whyrl.core.state import State
from whyrl.core.version import FORMAT_VERSION
from whyrl.runs.files import atomic_write, reading, require_known_format
from whyrl.runs.migrations import migrate_array_name

_METADATA_KEY = "whyrl"
_MIN_IN_PLACE_BYTES = 2**16
_CHUNK_BYTES = 2**22


def write_arrays(path: Path, arrays: State, header: dict[str, Any]) -> None:
    """Write arrays and a JSON header atomically. The header gains the format version and a checksum."""
    # safetensors writes an array's memory as it lies, whatever its strides say.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays), **header}
    with atomic_write(path) as temporary:
        save_file(arrays, temporary, {_METADATA_KEY: json.dumps(header)})


def read_header(path: Path) -> dict[str, Any]:
    """Return the JSON header of a file that `write_arrays` wrote, without reading its arrays."""
    with reading(path), safe_open(path, "numpy") as file:
        if _METADATA_KEY not in (file.metadata() or {}):
            raise InputError(f"{path} is a safetensors file, but whyrl did not write it.")
        header = {**json.loads(file.metadata()[_METADATA_KEY])}
    require_known_format(header, path)
    return header


def read_arrays(path: Path, *, into: State | None = None) -> tuple[State, dict[str, Any]]:
    """Return a file's arrays, under their current names, and its header.

    A large array is read into the leading rows of the buffer of the same name in `into`, so that a replay
    buffer is never in memory twice.
    """
    header = read_header(path)
    buffers = into or {}
    with reading(path), safe_open(path, "numpy") as file:
        current_names = {name: migrate_array_name(name, header["format_version"]) for name in file.keys()}  # noqa: SIM118
        arrays = {}
        for name, current_name in current_names.items():
            target = _rows_to_fill(buffers.get(current_name), file.get_slice(name))
            arrays[name] = file.get_tensor(name) if target is None else _read_in_chunks(path, name, target)
        # The checksum depends on the order of the names, so it is checked before they are migrated.
        if _checksum(arrays) != header["checksum"]:
            raise ValueError("its contents do not match their checksum")
    return {current_names[name]: array for name, array in arrays.items()}, header


def _rows_to_fill(buffer: np.ndarray | None, saved: Any) -> np.ndarray | None:
    """Return the leading rows of `buffer` if the saved array should be read into them, or else None."""
    if buffer is None or buffer.nbytes < _MIN_IN_PLACE_BYTES:
        return None
    shape = tuple(saved.get_shape())
    rows = buffer[: shape[0]]
    return rows if rows.shape == shape and rows.size and rows.dtype == saved[:1].dtype else None


def _read_in_chunks(path: Path, name: str, target: np.ndarray) -> np.ndarray:
    """Fill `target` with the saved array `name`, and return it."""
    rows_per_chunk = max(1, _CHUNK_BYTES // target[0].nbytes)
    for start in range(0, len(target), rows_per_chunk):
        stop = min(start + rows_per_chunk, len(target))
        # The mapped pages that have been read count as resident memory until the file is closed.
        with safe_open(path, "numpy") as file:
            target[start:stop] = file.get_slice(name)[start:stop]
    return target


def _checksum(arrays: State) -> int:
    """Return the CRC-32 of the arrays' bytes, in the order of their names."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
