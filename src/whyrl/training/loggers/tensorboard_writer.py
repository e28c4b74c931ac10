"""TensorBoard's events, written a few seconds' worth at a time.

A row is one event. SummaryWriter would make one for each number, and write them from a thread where a full
disk goes unreported.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from whyrl.runs.files import sync_descriptor

_SECONDS_BETWEEN_WRITES = 5.0
_BINS = 30


class _Row(NamedTuple):
    step: int
    wall_time: float
    numbers: Mapping[str, float]
    histograms: dict[str, dict[str, Any]]


class TensorBoardWriter:
    """TensorBoard drops what older files hold from after `step`."""

    def __init__(self, folder: Path, *, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path, self._first_step = folder.resolve() / f"events.out.tfevents.{time.time_ns()}", step + 1
        self._waiting, self._written_at = list[_Row](), time.monotonic()
        self._file: BinaryIO | None = None

    def add(self, step: int, numbers: Mapping[str, float], histograms: Mapping[str, np.ndarray]) -> None:
        finite = {name: values[np.isfinite(values)] for name, values in histograms.items()}
        binned = {name: _binned(values) for name, values in finite.items() if values.size}
        self._waiting.append(_Row(step, time.time(), numbers, binned))
        if time.monotonic() - self._written_at >= _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        rows, self._waiting, self._written_at = self._waiting, [], time.monotonic()
        if not rows:
            return
        # Not before the first step, since it imports the client of every cloud that is installed.
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import masked_crc32c

        events = []
        if self._file is None:
            self._file, began = self._path.open("wb"), rows[0].wall_time
            events.append(Event(wall_time=began, file_version="brain.Event:2"))
            events.append(
                Event(wall_time=began, step=self._first_step, session_log={"status": SessionLog.START})
            )
        for step, wall_time, numbers, histograms in rows:
            values: list[dict[str, Any]] = [{"tag": tag, "simple_value": x} for tag, x in numbers.items()]
            values += [{"tag": tag, "histo": histogram} for tag, histogram in histograms.items()]
            events.append(Event(wall_time=wall_time, step=step, summary={"value": values}))
        for event in events:
            # A TFRecord. tensorboardX's writer fails on a file system that cannot sync.
            data = event.SerializeToString()
            for part in (struct.pack("<Q", len(data)), data):
                self._file.write(part + struct.pack("<I", masked_crc32c(part)))
        self._file.flush()
        sync_descriptor(self._file.fileno())

    def close(self) -> None:
        try:
            self.flush()
        finally:
            if self._file:
                self._file.close()


def _binned(array: np.ndarray) -> dict[str, Any]:
    values = array.astype(np.float64).ravel()
    # Given a number of bins, NumPy refuses values that differ only by rounding. Given edges, it does not.
    counts, edges = np.histogram(values, bins=np.linspace(values.min(), values.max(), _BINS + 1))
    totals = {"num": len(values), "sum": values.sum(), "sum_squares": np.square(values).sum()}
    return {"min": values.min(), "max": values.max(), "bucket_limit": edges[1:], "bucket": counts, **totals}
