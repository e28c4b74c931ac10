"""Writing a run's metrics to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from whyrl.runs.files import sync_descriptor, write_failure
from whyrl.runs.folder import RunFolder
from whyrl.training.loggers.tensorboard_writer import TensorBoardWriter


class MetricsLogger:
    """Appends rows of metrics to both logs.

    `step` and `size` are the step and the size of metrics.jsonl at the checkpoint. Whatever a killed run
    logged after that is dropped, since those steps will be taken again.
    """

    def __init__(self, folder: RunFolder, *, step: int, size: int) -> None:
        self._folder = folder
        with self._reporting_write_errors():
            if folder.metrics.exists() and folder.metrics.stat().st_size > size:
                os.truncate(folder.metrics, size)
            self._jsonl = folder.metrics.open("ab")
            self._tensorboard = TensorBoardWriter(folder.tensorboard, step=step)

    def write(
        self, step: int, metrics: Mapping[str, Any], histograms: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        """Log one row and return it, with its `step` and without NaN or infinity, which JSON cannot hold.

        Histograms go only to TensorBoard.
        """
        finite = {
            key: value
            for key, value in metrics.items()
            if not isinstance(value, float) or math.isfinite(value)
        }
        scalars = {key: value for key, value in finite.items() if isinstance(value, int | float)}
        row = {"step": step, **finite}
        with self._reporting_write_errors():
            self._jsonl.write(json.dumps(row).encode() + b"\n")
            self._jsonl.flush()
            self._tensorboard.add(step, scalars, histograms or {})
        return row

    def sync(self) -> int:
        """Flush both logs to disk, and return the size of metrics.jsonl."""
        with self._reporting_write_errors():
            self._tensorboard.flush()
            sync_descriptor(self._jsonl.fileno())
        return self._jsonl.tell()

    def close(self) -> None:
        """Close both logs."""
        for log in (self._jsonl, self._tensorboard):
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                log.close()

    @contextlib.contextmanager
    def _reporting_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_failure(self._folder.metrics, error) from error
