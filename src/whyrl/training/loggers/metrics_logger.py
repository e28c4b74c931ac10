"""metrics.jsonl and TensorBoard events. Both can be wound back to a checkpoint."""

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
    """Drops what was logged after the checkpoint at `step`, when metrics.jsonl had `size` bytes."""

    def __init__(self, folder: RunFolder, *, step: int, size: int) -> None:
        self._folder = folder
        with self._writing():
            if folder.metrics.exists() and folder.metrics.stat().st_size > size:
                os.truncate(folder.metrics, size)
            self._metrics = folder.metrics.open("ab")
            self._events = TensorBoardWriter(folder.tensorboard, step=step)

    def write(
        self, step: int, row: Mapping[str, Any], histograms: Mapping[str, np.ndarray] | None = None
    ) -> None:
        row = {
            key: value for key, value in row.items() if not isinstance(value, float) or math.isfinite(value)
        }
        numbers = {key: value for key, value in row.items() if isinstance(value, int | float)}
        with self._writing():
            self._metrics.write(json.dumps({"step": step, **row}).encode() + b"\n")
            self._metrics.flush()
            self._events.add(step, numbers, histograms or {})

    def sync(self) -> int:
        """Puts both on disk, and returns the size of metrics.jsonl."""
        with self._writing():
            self._events.flush()
            sync_descriptor(self._metrics.fileno())
        return self._metrics.tell()

    def close(self) -> None:
        for file in (self._metrics, self._events):
            with contextlib.suppress(OSError):  # A full disk has been reported by now.
                file.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_failure(self._folder.metrics, error) from error
