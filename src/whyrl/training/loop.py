"""The one training loop. Each turn is one small piece of work, and the run can stop after any of them."""

import math
from dataclasses import dataclass

from whyrl.config.validation import validate_change
from whyrl.core.errors import InputError, notice
from whyrl.core.records import UpdateReport
from whyrl.core.schedules import Progress
from whyrl.evaluation.scorers import POINTS_PREFIX
from whyrl.runs.change_requests import pending_requests
from whyrl.runs.files import read_json
from whyrl.runs.folder import RunFolder
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.state import TrainingState
from whyrl.viz.progress import ProgressDisplay, format_return

_CHORE_SECONDS = 0.2
_ROWS_IN_A_RUN = 100
_MOST_SECONDS_BETWEEN_ROWS = 10.0


@dataclass
class _Mark:
    """Where the run stood at some moment, to measure speeds from."""

    steps: int
    share: float
    seconds: float
    train_seconds: float


class TrainingLoop:
    def __init__(
        self,
        job: TrainingState,
        folder: RunFolder,
        logs: MetricsLogger,
        display: ProgressDisplay,
        interrupts: InterruptFlag,
    ) -> None:
        self._job, self._folder, self._logs = job, folder, logs
        self._display, self._interrupts = display, interrupts
        self._report: UpdateReport | None = None
        self._live_settings, self._changes_in_force = job.settings, 0
        self._follow_settings()
        self._at_start = self._at_last_row = self._mark()
        self._logged = Progress(job.logged_step, job.settings.steps, self._progress_now().time_fraction)

    def run(self) -> bool:
        """Trains to the end and evaluates there. False if an interrupt came first."""
        job, agent, collector = self._job, self._job.agent, self._job.collector
        last_step = job.settings.steps or math.inf
        last_second = 60 * (job.settings.minutes or math.inf)
        next_chores, self._saved_at = 0.0, job.clock.seconds
        job.clock.start()
        while not self._interrupts.pending and job.clock.seconds < last_second:
            if agent.updates_due:
                if job.settings.acts_during_updates:
                    collector.begin_step(agent.act)
                self._update()
            elif job.rollout_end_pending:
                self._review()
            elif collector.steps >= last_step or job.evaluator.reached_goal or job.evaluator.gave_up:
                break
            elif (stretch := collector.step(agent.act)) is not None:
                self._follow_settings()
                self._log_changes()
                agent.observe(stretch)
                job.rollout_end_pending = True
            if job.rollout_end_pending and not agent.updates_due and self._row_is_due():
                self._log_row()  # Before any checkpoint, which does not hold the last update's report.
            if job.clock.tick() >= next_chores:
                self._chores()
                next_chores = job.clock.seconds + _CHORE_SECONDS
        if not self._interrupts.pending and collector.steps > job.evaluator.last_step:
            self._log_row()
            self._evaluate(self._progress_now())
        self._display.show(*self._status(), final=True)
        return not self._interrupts.pending

    def _follow_settings(self) -> None:
        """Schedules and live changes move at the end of a stretch, and hold until the end of the next."""
        settings, steps = self._job.settings, self._job.collector.steps
        self._progress = self._progress_now()._replace(step=steps - steps % settings.rollout_size)
        in_force = sum(change.step <= self._progress.step for change in settings.changes)
        if in_force != self._changes_in_force:
            self._live_settings, self._changes_in_force = settings.at_step(self._progress.step), in_force
        self._scheduled = self._job.agent.apply_schedules(self._live_settings, self._progress)

    def _update(self) -> None:
        job = self._job
        job.updates += 1
        for_debug = job.settings.debug and job.updates % job.settings.lograte == 0
        report = job.agent.update(report=for_debug or (job.agent.updates_due == 1 and self._row_is_due()))
        self._report = report or self._report
        if for_debug and report:
            details = {f"debug/{name}": value for name, value in report.details.items()}
            histograms = {f"debug/{name}": values for name, values in report.histograms.items()}
            self._logs.write(job.collector.steps, {"updates": job.updates, **details}, histograms)

    def _review(self) -> None:
        """After a stretch has been learned from. An interrupted evaluation is done again on resuming."""
        evaluation_due = self._job.evaluator.is_due(self._progress)
        self._job.rollout_end_pending = evaluation_due and not self._evaluate(self._progress)
        every, step = self._job.settings.checkpoint_steps, self._progress.step
        if every and step // every > (step - self._job.settings.rollout_size) // every:
            self._save()

    def _evaluate(self, progress: Progress) -> bool:
        job = self._job
        with job.clock.evaluating():
            scores = job.evaluator.evaluate(job.current_policy(), progress)
            job.reclaim_shared_env()
            if scores is None:
                return False
        steps = job.collector.steps
        self._logs.write(steps, {"train_seconds": job.clock.train_seconds, **scores})
        points = [
            f"{share:.0%} against {key.removeprefix(POINTS_PREFIX)}"
            for key, share in scores.items()
            if key.startswith(POINTS_PREFIX)
        ]
        result = ", ".join(points) or format_return(scores["eval_return"])
        self._display.print(f"      evaluation at {steps:,} steps: {result}")
        return True

    def _row_is_due(self) -> bool:
        last = self._logged
        if every := self._job.settings.log_steps:
            return self._progress.step // every > last.step // every
        overdue = self._job.clock.seconds - self._at_last_row.seconds >= _MOST_SECONDS_BETWEEN_ROWS
        return overdue or int(self._progress.fraction * _ROWS_IN_A_RUN) > int(last.fraction * _ROWS_IN_A_RUN)

    def _log_row(self) -> None:
        job, last, now = self._job, self._at_last_row, self._mark()
        if now.steps == job.logged_step:
            return
        row = {"train_seconds": now.train_seconds, "updates": job.updates, "episodes": job.collector.episodes}
        if now.steps > last.steps:
            row["steps_per_second"] = _speed(last, now)
        if means := job.collector.recent_means():
            row["return"], row["episode_length"] = means
        self._logs.write(now.steps, row | self._scheduled | (self._report.scalars if self._report else {}))
        self._at_last_row, self._report, job.logged_step = now, None, now.steps
        self._logged = self._progress_now()

    def _log_changes(self) -> None:
        for change in self._job.settings.changes:
            if change.step == self._progress.step:
                self._logs.write(change.step, {"changed": change.settings})
                values = ", ".join(f"{key}={value}" for key, value in change.settings.items())
                self._display.print(f"      from {change.step:,} steps: {values}")

    def _chores(self) -> None:
        job = self._job
        self._display.show(*self._status())
        for request in pending_requests(self._folder):
            try:
                change = validate_change(job.settings, read_json(request))
            except InputError as error:
                notice(f"A change was refused, and training goes on. {error}")
                continue
            job.use_settings(job.settings.with_change(change, after=job.collector.steps))
            self._folder.update(settings=job.settings.to_dict())
        if job.clock.seconds - self._saved_at >= job.settings.checkpoint_seconds:
            self._save()

    def _save(self) -> None:
        self._job.save(self._folder, self._logs)
        self._saved_at = self._job.clock.tick()

    def _progress_now(self) -> Progress:
        job, minutes = self._job, self._job.settings.minutes
        return Progress(
            job.collector.steps, job.settings.steps, job.clock.seconds / 60 / minutes if minutes else 0.0
        )

    def _mark(self) -> _Mark:
        clock = self._job.clock
        return _Mark(
            self._job.collector.steps, self._progress_now().fraction, clock.seconds, clock.train_seconds
        )

    def _status(self) -> tuple[str, float]:
        start, now, minutes = self._at_start, self._mark(), self._job.settings.minutes
        estimates = [max(0.0, 60 * minutes - now.seconds)] if minutes else []
        if now.share > start.share:
            estimates.append((1 - now.share) * (now.seconds - start.seconds) / (now.share - start.share))
        means = self._job.collector.recent_means()
        share = min(1.0, max(now.share, self._progress_now().time_fraction))
        return f"{now.steps:,} steps {means}", share


def _speed(earlier: _Mark, later: _Mark) -> float:
    return (later.steps - earlier.steps) / max(later.train_seconds - earlier.train_seconds, 1e-9)
