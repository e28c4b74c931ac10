"""A buffered writer of TensorBoard event files.

It writes one event for each row of metrics. SummaryWriter would write one for each number, and from a thread
in which a full disk goes unreported.
"""

import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from whyrl.runs.files import sync_descriptor

_SECONDS_BETWEEN_WRITES = 5.0
_NUM_BINS = 30


class _Row(NamedTuple):
    step: int
    wall_time: float
    scalars: Mapping[str, float]
    histograms: dict[str, dict[str, Any]]


class TensorBoardWriter:
    """Writes a new event file, which tells TensorBoard to drop what older files hold from after `step`."""

    def __init__(self, folder: Path, *, step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder.resolve() / f"events.out.tfevents.{time.time_ns()}"
        self._first_step = step + 1
        self._buffer: list[_Row] = []
        self._last_write_time = time.monotonic()
        self._file: BinaryIO | None = None

    def add(self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, np.ndarray]) -> None:
        """Buffer one row, and write the buffer if a few seconds have passed."""
        finite = {name: values[np.isfinite(values)] for name, values in histograms.items()}
        binned = {name: _histogram(values) for name, values in finite.items() if values.size}
        self._buffer.append(_Row(step, time.time(), scalars, binned))
        if time.monotonic() - self._last_write_time >= _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        """Write the buffered rows to disk."""
        rows, self._buffer = self._buffer, []
        self._last_write_time = time.monotonic()
        if not rows:
            return
        # Imported late, since tensorboardX imports the client of every cloud storage that is installed.
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import masked_crc32c

        events = []
        if self._file is None:
            self._file = self._path.open("wb")
            start_time = rows[0].wall_time
            events.append(Event(wall_time=start_time, file_version="brain.Event:2"))
            events.append(
                Event(wall_time=start_time, step=self._first_step, session_log={"status": SessionLog.START})
            )
        for step, wall_time, scalars, histograms in rows:
            values: list[dict[str, Any]] = [{"tag": tag, "simple_value": x} for tag, x in scalars.items()]
            values += [{"tag": tag, "histo": histogram} for tag, histogram in histograms.items()]
            events.append(Event(wall_time=wall_time, step=step, summary={"value": values}))
        for event in events:
            # One TFRecord. tensorboardX's own writer fails on a file system that cannot sync.
            data = event.SerializeToString()
            for part in (struct.pack("<Q", len(data)), data):
                self._file.write(part + struct.pack("<I", masked_crc32c(part)))
        self._file.flush()
        sync_descriptor(self._file.fileno())

    def close(self) -> None:
        """Write the buffered rows and close the file."""
        try:
            self.flush()
        finally:
            if self._file:
                self._file.close()


def _histogram(array: np.ndarray) -> dict[str, Any]:
    """Return the fields of TensorBoard's HistogramProto for an array's values."""
    values = array.astype(np.float64).ravel()
    # Given a number of bins, NumPy refuses values that differ only by rounding. Given edges, it does not.
    counts, edges = np.histogram(values, bins=np.linspace(values.min(), values.max(), _NUM_BINS + 1))
    totals = {"num": len(values), "sum": values.sum(), "sum_squares": np.square(values).sum()}
    return {"min": values.min(), "max": values.max(), "bucket_limit": edges[1:], "bucket": counts, **totals}
