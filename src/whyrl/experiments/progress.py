"""A job's progress: one live table on a terminal, and anywhere a line for each run that ends."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from whyrl.experiments.planner import RunSpec
from whyrl.experiments.run_status import FAILED, FINISHED, latest_metrics, read_status
from whyrl.viz.progress import format_return

_MOST_ROWS, _SECONDS_BETWEEN_FRAMES = 16, 0.5
_COLUMNS = {"step": "steps", "steps_per_second": "steps/s", "return": "return", "eval_return": "evaluation"}


class ProgressTable:
    def __init__(self, stream: TextIO, cells: Sequence[RunSpec], out: Path, *, done: int) -> None:
        self._cells, self._out, self._total, self._counts = (
            cells,
            out,
            done + len(cells),
            Counter({FINISHED: done}),
        )
        self._console, self._next_frame_at = Console(file=stream, highlight=False, soft_wrap=True), 0.0
        self._live = (
            Live(console=self._console, auto_refresh=False, transient=True) if stream.isatty() else None
        )
        if done:
            self._console.out(f"{done:,} of {self._total:,} runs are finished already.")

    def show(self, places: list[int]) -> None:
        if self._live is None or time.monotonic() < self._next_frame_at:
            return
        self._next_frame_at = time.monotonic() + _SECONDS_BETWEEN_FRAMES
        counts = f"{self._counts[FINISHED]:,} of {self._total:,} finished, {self._counts[FAILED]:,} failed"
        table = Table(f"{len(places):,} running, {counts}", *_COLUMNS.values(), box=None)
        for place in sorted(places)[:_MOST_ROWS]:
            cell = self._cells[place]
            latest = latest_metrics(self._out / cell.name)
            figures = [
                "-"
                if key not in latest
                else format_return(latest[key])
                if "return" in key
                else f"{latest[key]:,.0f}"
                for key in _COLUMNS
            ]
            table.add_row(Text(cell.title), *figures)
        self._live.start()
        self._live.update(table, refresh=True)

    def tell_of(self, place: int) -> None:
        outcome, _ = read_status(self._out / self._cells[place].name)
        self._counts[outcome.status] += 1
        result = (
            f"FAILED. {outcome.error}" if outcome.mean_return is None else format_return(outcome.mean_return)
        )
        self._console.out(f"[{self._counts.total():,}/{self._total:,}] {self._cells[place].title}: {result}")

    def close(self) -> None:
        if self._live:
            self._live.stop()
