"""The clock of a run, which keeps its time across resumes."""

import contextlib
import time
from collections.abc import Iterator

from whyrl.core.state import stateful


@stateful("seconds", "evaluation_seconds")
class Clock:
    """Measures a run's elapsed time. It advances only in `tick`, so it is constant during a save."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.evaluation_seconds = 0.0
        self.start()

    @property
    def train_seconds(self) -> float:
        """The elapsed time without evaluations."""
        return self.seconds - self.evaluation_seconds

    def start(self) -> None:
        """Count from now on, ignoring the time since the last tick."""
        self._last_tick = time.perf_counter()

    def tick(self) -> float:
        """Add the time since the last tick, and return the total in seconds."""
        now = time.perf_counter()
        self.seconds += now - self._last_tick
        self._last_tick = now
        return self.seconds

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Count the time inside this context as evaluation."""
        start = self.tick()
        try:
            yield
        finally:
            self.evaluation_seconds += self.tick() - start
