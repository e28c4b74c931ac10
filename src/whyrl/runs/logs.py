"""metrics.jsonl and TensorBoard events. Both can be wound back to a checkpoint."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import HistogramProto, Summary
from tensorboardX.record_writer import RecordWriter

from whyrl.runs.files import write_failure
from whyrl.runs.folder import RunFolder


class Logs:
    """Drops what was logged after the checkpoint at `step`, when metrics.jsonl had `size` bytes.

    A row is one event, written at once. SummaryWriter would make one for each number, and write them
    from a thread where a full disk goes unreported.
    """

    def __init__(self, folder: RunFolder, *, step: int, size: int) -> None:
        self._folder = folder
        with self._writing():
            if folder.metrics.exists() and folder.metrics.stat().st_size > size:
                os.truncate(folder.metrics, size)
            self._metrics = folder.metrics.open("ab")
            folder.tensorboard.mkdir(exist_ok=True)
            # An absolute path, because the writer takes "s3:..." and the like for remote storage.
            events = folder.tensorboard.resolve() / f"events.out.tfevents.{time.time_ns()}"
            self._events = RecordWriter(str(events))
            self._event(0, file_version="brain.Event:2")
            self._event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(
        self, step: int, row: Mapping[str, Any], histograms: Mapping[str, np.ndarray] | None = None
    ) -> None:
        row = {
            key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)
        }
        numbers = {key: value for key, value in row.items() if isinstance(value, int | float)}
        values = [Summary.Value(tag=key, simple_value=value) for key, value in numbers.items()]
        values += [
            Summary.Value(tag=key, histo=_histogram(a)) for key, a in (histograms or {}).items() if a.size
        ]
        with self._writing():
            self._metrics.write(json.dumps({"step": step, **row}).encode() + b"\n")
            self._metrics.flush()
            self._event(step, summary=Summary(value=values))

    def sync(self) -> int:
        """Puts both on disk, and returns the size of metrics.jsonl."""
        with self._writing():
            self._events.flush()
            os.fsync(self._metrics.fileno())
        return self._metrics.tell()

    def close(self) -> None:
        for file in (self._metrics, self._events):
            with contextlib.suppress(OSError):  # A full disk has been reported by now.
                file.close()

    def _event(self, step: int, **content: Any) -> None:
        self._events.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_failure(self._folder.metrics, error) from error


def _histogram(array: np.ndarray) -> HistogramProto:
    values = array.astype(np.float64).ravel()
    counts, edges = np.histogram(values, bins=30)
    totals = {"num": len(values), "sum": values.sum(), "sum_squares": np.square(values).sum()}
    return HistogramProto(min=values.min(), max=values.max(), bucket_limit=edges[1:], bucket=counts, **totals)
