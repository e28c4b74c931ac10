"""A run's time, carried across resumes."""

import contextlib
import time
from collections.abc import Iterator

from whyrl.core.state import stateful


@stateful("seconds", "evaluation_seconds")
class Clock:
    """It moves only at `tick`, so that the state holds still while it is saved."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.evaluation_seconds = 0.0
        self.start()

    @property
    def train_seconds(self) -> float:
        return self.seconds - self.evaluation_seconds

    def start(self) -> None:
        self._ticked_at = time.perf_counter()

    def tick(self) -> float:
        now = time.perf_counter()
        self.seconds += now - self._ticked_at
        self._ticked_at = now
        return self.seconds

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        before = self.tick()
        try:
            yield
        finally:
            self.evaluation_seconds += self.tick() - before
