"""A job's progress: a line for each run that ends and, on a terminal, a bar above the runs in training."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from whyrl.experiments.run_spec import RunSpec
from whyrl.experiments.run_status import FAILED, FINISHED, read_status
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import read_latest_metrics
from whyrl.viz.progress import ProgressDisplay, format_return

_MAX_RUNS_SHOWN = 16


class JobProgress:
    """Shows the progress of `runs`, which are in `out` and are referred to by their indices."""

    def __init__(
        self, display: ProgressDisplay, runs: Sequence[RunSpec], out: Path, *, already_finished: int
    ) -> None:
        self._display = display
        self._runs = runs
        self._out = out
        self._total = already_finished + len(runs)
        self._counts = Counter({FINISHED: already_finished})
        if already_finished:
            display.print(f"{already_finished:,} of {self._total:,} runs are finished already.")

    def show(self, running: Sequence[int]) -> None:
        """Redraw the bar, with the latest metrics of the `running` runs below it."""
        if running and not self._display.frame_is_due():
            return
        summary = (
            f"{len(running):,} running, {self._counts[FINISHED]:,} of {self._total:,} finished, "
            f"{self._counts[FAILED]:,} failed"
        )
        lines = [self._describe(self._runs[index]) for index in sorted(running)[:_MAX_RUNS_SHOWN]]
        self._display.show_tasks(self._counts.total() / self._total, summary, lines)

    def report_ended(self, index: int) -> None:
        """Count a run that has ended, and print its score or its error."""
        run = self._runs[index]
        status = read_status(self._out / run.name)
        self._counts[status.status] += 1
        score = status.mean_return
        result = f"FAILED. {status.error}" if score is None else f"{format_return(score)} on fresh episodes"
        self._display.print(f"[{self._counts.total():,}/{self._total:,}] {run.title}: {result}")

    def _describe(self, run: RunSpec) -> str:
        metrics = read_latest_metrics(RunFolder(self._out / run.name).metrics)
        parts = []
        for key, unit in (("step", "steps"), ("steps_per_second", "steps/s")):
            if key in metrics:
                parts.append(f"{metrics[key]:,.0f} {unit}")
        for key, label in (("return", "return"), ("eval_return", "evaluation")):
            if key in metrics:
                parts.append(f"{label} {format_return(metrics[key])}")
        return f"{run.title}: {', '.join(parts) or 'starting'}"
