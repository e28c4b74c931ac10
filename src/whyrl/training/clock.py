"""The clock of a run, which keeps its time across resumes."""

import contextlib
import time
from collections.abc import Iterator

from numba.core import event

from whyrl.core.state import stateful

_MAX_COMPILE_SECONDS = 300.0  # so that code which compiles again and again still reaches a time limit


@stateful("seconds", "evaluation_seconds")
class Clock:
    """Measures a run's elapsed time. It advances only in `tick`, so it is constant during a save."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.evaluation_seconds = 0.0
        self._compile_timer = event.TimingListener()
        self.start()

    @property
    def train_seconds(self) -> float:
        """The elapsed time without evaluations."""
        return self.seconds - self.evaluation_seconds

    def start(self) -> None:
        """Count from now on, ignoring the time since the last tick."""
        self._last_tick = self._now()

    def tick(self) -> float:
        """Add the time since the last tick, and return the total in seconds."""
        now = self._now()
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

    def without_compile_time(self) -> contextlib.AbstractContextManager[object]:
        """Return a context in which the clock stands still while Numba compiles or loads a kernel.

        That is start-up, although it happens at a kernel's first call. Only the first run in a process pays.
        """
        return event.install_listener("numba:compiler_lock", self._compile_timer)

    def _now(self) -> float:
        compile_seconds = self._compile_timer.duration if self._compile_timer.done else 0.0
        return time.perf_counter() - min(compile_seconds, _MAX_COMPILE_SECONDS)
