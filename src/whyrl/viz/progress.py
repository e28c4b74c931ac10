"""Progress for a person: a bar on a terminal, plain lines anywhere else."""

import contextlib
import math
import sys
import time
from datetime import timedelta
from typing import NamedTuple, TextIO

from whyrl.system.terminal import escape_unencodable

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_FRAMES = 5.0, 0.1


class Status(NamedTuple):
    steps: int
    share: float
    steps_per_second: float
    recent_return: float | None
    seconds_left: float | None

    def __str__(self) -> str:
        recent = "-" if self.recent_return is None else format_return(self.recent_return)
        left = "-" if self.seconds_left is None else timedelta(seconds=math.ceil(min(self.seconds_left, 1e9)))
        return f"{self.steps:,} steps  {self.steps_per_second:,.0f} steps/s  return {recent}  {left} left"


def format_return(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


class ProgressDisplay:
    """With no stream it shows nothing."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self._bar = stream, None
        self._next_line_at = self._next_frame_at = 0.0
        if stream is not None and stream.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
            from rich.table import Column

            # The columns crop, since Rich's ellipsis is not ASCII.
            columns = (
                BarColumn(bar_width=None),
                TaskProgressColumn(table_column=Column(no_wrap=True, overflow="crop")),
                TextColumn(
                    "{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="crop")
                ),
            )
            # Drawing from the loop, not from a thread, leaves the interpreter to the loop.
            self._bar = Progress(
                *columns, console=Console(file=stream), auto_refresh=False, redirect_stdout=False
            )
            self._task = self._bar.add_task("", total=1.0)

    @staticmethod
    def on(progress: bool | TextIO) -> "ProgressDisplay":
        """True is stderr, and False nowhere."""
        return ProgressDisplay((sys.stderr if progress else None) if isinstance(progress, bool) else progress)

    def print(self, line: str) -> None:
        if self._stream is not None:
            line = escape_unencodable(line, self._stream)
            with contextlib.suppress(OSError):  # A closed pipe or terminal must not cost the run.
                if self._bar:
                    self._bar.console.out(line, highlight=False)
                else:
                    print(line, file=self._stream, flush=True)

    def show(self, status: Status, *, final: bool = False) -> None:
        self._draw(status.share, str(status), final=final)

    def advance(self, work: str, share: float) -> None:
        """For work that reports far more often than a bar should be drawn."""
        if time.monotonic() >= self._next_frame_at or share == 1:
            self._next_frame_at = time.monotonic() + _SECONDS_BETWEEN_FRAMES
            self._draw(share, work, final=False)

    def _draw(self, share: float, text: str, *, final: bool) -> None:
        if self._bar:
            text = escape_unencodable(text, self._stream)
            with contextlib.suppress(OSError):
                self._bar.start()
                self._bar.update(self._task, completed=share, description=text, refresh=True)
        elif final or time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.print(f"{share:4.0%}  {text}")

    def close(self) -> None:
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.stop()
