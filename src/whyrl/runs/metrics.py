"""Reading a run's metrics.jsonl, in bounded memory however long the run."""

import contextlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from whyrl.runs.migrations import migrate_metrics

_MAX_POINTS = 4000
_TAIL_BYTES = 8192
_MAX_BLOCK_BYTES = 2**24
_Point = TypeVar("_Point")


def read_metrics(
    path: Path, *, having: str | None = None, tail_bytes: int | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the rows of a metrics file. A damaged line is skipped, and a missing file has no rows.

    With `having`, only the rows with that key are parsed. With `tail_bytes`, only the file's end is read.
    """
    required_text = (having or "").encode()
    with contextlib.suppress(OSError), path.open("rb") as lines:
        if tail_bytes is not None:
            lines.seek(max(0, lines.seek(0, os.SEEK_END) - tail_bytes))
        for line in lines:
            if required_text in line and (row := _parse(line)) and (having is None or having in row):
                yield row


def sample_metrics(path: Path, *, max_rows: int, rare_key: str) -> list[dict[str, Any]]:
    """Return rows from evenly spaced places in a metrics file, and its last rows. Only those are parsed.

    The file is cut into at most `max_rows` blocks. Each gives its first row, and its first with `rare_key`.
    """
    marker, lines = f'"{rare_key}"'.encode(), list[bytes]()
    with contextlib.suppress(OSError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        # With a power of two, the same rows are chosen as the file grows.
        block_size = min(1 << (size // max_rows).bit_length(), _MAX_BLOCK_BYTES)
        while block := file.read(block_size - 1) + file.readline(_MAX_BLOCK_BYTES):
            places = [0, block.find(marker)]
            if file.tell() >= size:
                places += [block.rfind(marker), block.rfind(b"\n", 0, block.rfind(b"\n")) + 1]
            for start in sorted({block.rfind(b"\n", 0, place) + 1 for place in places if place >= 0}):
                lines.append(block[start : block.find(b"\n", start) + 1 or None])
    return list(filter(None, map(_parse, lines)))


def read_latest_metrics(path: Path) -> dict[str, Any]:
    """Return the latest value of each metric that occurs near the end of the file."""
    return {key: value for row in read_metrics(path, tail_bytes=_TAIL_BYTES) for key, value in row.items()}


def read_columns(path: Path, keys: Sequence[str]) -> np.ndarray:
    """Return [len(keys), points]: the rows in which every key is a finite number, downsampled.

    It is fastest when the rarest key comes last.
    """
    downsampler = _Downsampler[list[float]]()
    for row in read_metrics(path, having=keys[-1]):
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
            point = [float(row[key]) for key in keys]
            if all(map(math.isfinite, point)):
                downsampler.add(point)
    return np.reshape(downsampler.points(), (-1, len(keys))).T


def downsample_series(
    rows: Iterable[dict[str, Any]], include: Callable[[str], bool]
) -> dict[str, list[tuple[int, float]]]:
    """Return downsampled (step, value) points for each metric whose name `include` accepts."""
    series: dict[str, _Downsampler[tuple[int, float]]] = defaultdict(_Downsampler)
    for row in rows:
        for key in filter(include, row):
            series[key].add((row["step"], row[key]))
    return {key: downsampler.points() for key, downsampler in series.items()}


def _parse(line: bytes) -> dict[str, Any]:
    """Return the row in a line, which is empty if the line is damaged."""
    try:
        return migrate_metrics({**json.loads(line)})
    except (ValueError, TypeError, RecursionError):
        return {}


class _Downsampler(Generic[_Point]):
    """Keeps at most `_MAX_POINTS` evenly spaced points of a stream, and its last one."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._stride = 1
        self._count = 0

    def add(self, point: _Point) -> None:
        if self._count % self._stride == 0:
            self._points.append(point)
        if len(self._points) > _MAX_POINTS:
            self._points = self._points[::2]
            self._stride *= 2
        self._count += 1
        self._last = point

    def points(self) -> list[_Point]:
        if not self._points or self._points[-1] is self._last:
            return self._points
        return [*self._points, self._last]
