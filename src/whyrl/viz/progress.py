"""The progress display: a bar on a terminal, and plain lines on any other stream."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from whyrl.system.terminal import escape_unencodable

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.1


def format_return(value: float) -> str:
    """Return a score as text: one decimal if it is 10 or more in size, else three significant digits."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


class ProgressDisplay:
    """Shows messages and the progress of some work on a stream, or nothing if the stream is None.

    Write errors are ignored, since a closed pipe or terminal must not end the work.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._bar = _make_bar(stream) if stream is not None and stream.isatty() else None
        self._next_line_time = 0.0
        self._next_frame_time = 0.0

    @staticmethod
    def on(progress: bool | TextIO) -> "ProgressDisplay":
        """Return the display for a `progress` argument: a stream, True for stderr, or False for none."""
        if isinstance(progress, bool):
            return ProgressDisplay(sys.stderr if progress else None)
        return ProgressDisplay(progress)

    def print(self, line: str) -> None:
        """Print a line that stays on the screen, above the bar."""
        if self._stream is None:
            return
        line = escape_unencodable(line, self._stream)
        with contextlib.suppress(OSError):
            if self._bar:
                self._bar.console.out(line, highlight=False)
            else:
                print(line, file=self._stream, flush=True)

    def show(self, text: str, fraction: float, *, final: bool = False) -> None:
        """Redraw the bar. Without a terminal, print a line every few seconds, and the `final` one."""
        if self._bar:
            self.show_tasks(fraction, text, ())
        elif final or time.monotonic() >= self._next_line_time:
            self._next_line_time = time.monotonic() + _SECONDS_BETWEEN_LINES
            self.print(f"{fraction:4.0%}  {text}")

    def advance(self, text: str, fraction: float) -> None:
        """Call `show` at most ten times a second, for work that reports its progress more often."""
        if not self._bar or self.frame_is_due() or fraction == 1:
            self.show(text, fraction)

    def frame_is_due(self) -> bool:
        """Return whether there is a bar, and enough time has passed to redraw it."""
        return self._bar is not None and time.monotonic() >= self._next_frame_time

    def show_tasks(self, fraction: float, summary: str, tasks: Sequence[str]) -> None:
        """Draw the bar with `summary`, and a line below it for each task. Without a terminal, do nothing."""
        if self._bar is None:
            return
        self._next_frame_time = time.monotonic() + _SECONDS_BETWEEN_FRAMES
        text = escape_unencodable(summary, self._stream)
        lines = [escape_unencodable(task, self._stream) for task in tasks]
        with contextlib.suppress(OSError):
            self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=fraction, description=text, lines=lines)
            self._bar.refresh()

    def close(self) -> None:
        """Leave the bar on the screen without its tasks, and restore the cursor."""
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.update(self._bar.task_ids[0], lines=[])
                self._bar.stop()


def _make_bar(stream: TextIO) -> "Progress":
    """Return a Rich progress bar with one task, whose `lines` field is drawn below it."""
    from rich.console import Console, RenderableType
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
    from rich.table import Column
    from rich.text import Text

    class BarWithLines(Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            yield from super().get_renderables()
            for task in self.tasks:
                yield from (Text(line, no_wrap=True, overflow="crop") for line in task.fields["lines"])

    bar = BarWithLines(
        BarColumn(bar_width=None),
        # Text is cropped, since Rich's ellipsis is not ASCII.
        TaskProgressColumn(table_column=Column(no_wrap=True, overflow="crop")),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, overflow="crop")),
        console=Console(file=stream),
        auto_refresh=False,  # A refresh thread would compete with the work for the GIL.
        redirect_stdout=False,
    )
    bar.add_task("", total=1.0, lines=[])
    return bar
