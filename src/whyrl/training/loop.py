"""The training loop that every algorithm shares."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from whyrl.config.validation import validate_change
from whyrl.core.errors import InputError, notice
from whyrl.core.records import UpdateReport
from whyrl.core.schedules import Progress
from whyrl.evaluation.turn_based import POINTS_PREFIX
from whyrl.runs.files import read_json
from whyrl.runs.folder import RunFolder
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.callbacks import CallbackList
from whyrl.training.change_requests import pending_requests
from whyrl.training.experience import Rollout, require_on_policy
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.state import TrainingState
from whyrl.training.torch_rng import fork_torch_rng
from whyrl.viz.progress import ProgressDisplay, format_return

_POLL_SECONDS = 0.2
_MIN_ROWS_PER_RUN = 100
_MAX_SECONDS_BETWEEN_ROWS = 10.0


class _Timestamp(NamedTuple):
    """How far the run had come at some moment. Speeds are measured between two of these."""

    steps: int
    fraction: float  # of the whole run
    seconds: float
    train_seconds: float


class TrainingLoop:
    """Collects rollouts, updates the agent, evaluates, logs and saves checkpoints.

    Each iteration does one small piece of work, such as one step or one update. The state is consistent
    between any two, so a run can be interrupted promptly and resumed exactly.
    """

    def __init__(
        self,
        state: TrainingState,
        folder: RunFolder,
        *,
        logger: MetricsLogger,
        display: ProgressDisplay,
        callbacks: CallbackList,
        interrupts: InterruptFlag,
    ) -> None:
        self._state, self._folder = state, folder
        self._logger, self._display = logger, display
        self._callbacks, self._interrupts = callbacks, interrupts
        self._update_report: UpdateReport | None = None  # the latest one that has not been logged
        self._live_settings = state.settings
        self._num_changes_applied = 0
        self._staleness = 0  # the updates between the weights that made the latest rollout and its use
        self._apply_schedules()
        self._start = self._last_row = self._timestamp()
        self._last_row_progress = self._current_progress()._replace(step=state.logged_step)
        self._last_save_seconds = state.clock.seconds

    def run(self) -> bool:
        """Train to the end of the run and evaluate there. Return False if an interrupt came first."""
        state, agent, source = self._state, self._state.agent, self._state.source
        max_steps = state.settings.steps or math.inf
        max_seconds = 60 * (state.settings.minutes or math.inf)
        next_poll_seconds = 0.0
        state.clock.start()
        while not self._interrupts.pending and state.clock.seconds < max_seconds:
            if agent.updates_due:
                if state.settings.acts_during_updates:
                    source.prefetch(agent, state.updates)
                self._update()
            elif state.rollout_end_pending:
                self._on_rollout_end()
            elif source.steps >= max_steps or self._callbacks.stop_requested or state.evaluator.should_stop:
                break
            elif (rollout := source.collect(agent, state.updates)) is not None:
                self._observe(rollout)
            if state.rollout_end_pending and not agent.updates_due and self._row_is_due():
                self._log_training_row()  # Before any checkpoint, which does not hold the update's report.
            if state.clock.tick() >= next_poll_seconds:
                self._poll()
                next_poll_seconds = state.clock.seconds + _POLL_SECONDS
        if not self._interrupts.pending and source.steps > state.evaluator.last_step:
            self._log_training_row()
            self._evaluate(self._current_progress())
        self._show_status(final=True)
        if state.evaluator.has_plateaued:
            self._display.print(f"The score has not risen since step {state.evaluator.plateau.step:,}.")
        return not self._interrupts.pending

    def _observe(self, rollout: Rollout) -> None:
        """Give the agent a finished rollout, under the settings that apply from this step on."""
        state = self._state
        if state.is_on_policy:
            require_on_policy(rollout, state.updates)
        self._staleness = state.updates - rollout.policy_version
        self._apply_schedules()
        self._log_changes()
        state.agent.observe(rollout.experience)
        state.rollout_end_pending = True

    def _apply_schedules(self) -> None:
        """Set schedules and live changes to their values at the end of the latest rollout."""
        settings, steps = self._state.settings, self._state.source.steps
        rollout_end = steps - steps % settings.rollout_size
        self._rollout_progress = self._current_progress()._replace(step=rollout_end)
        num_changes = sum(change.step <= rollout_end for change in settings.changes)
        if num_changes != self._num_changes_applied:
            self._live_settings = settings.at_step(rollout_end)
            self._num_changes_applied = num_changes
        self._state.source.apply_schedules(self._live_settings, self._rollout_progress)
        self._scheduled_values = self._state.agent.apply_schedules(
            self._live_settings, self._rollout_progress
        )

    def _update(self) -> None:
        """Make one update. Its report is asked for only if it will be logged, since a report takes time."""
        state = self._state
        state.updates += 1
        log_debug = state.settings.debug and state.updates % state.settings.lograte == 0
        report = state.agent.update(report=log_debug or (state.agent.updates_due == 1 and self._row_is_due()))
        self._update_report = report or self._update_report
        if log_debug and report:
            details = {f"debug/{name}": value for name, value in report.details.items()}
            histograms = {f"debug/{name}": values for name, values in report.histograms.items()}
            self._log({"updates": state.updates, **details}, histograms)

    def _on_rollout_end(self) -> None:
        """Evaluate and save if either is due, once a rollout's updates are done."""
        state, progress = self._state, self._rollout_progress
        interrupted = state.evaluator.is_due(progress) and not self._evaluate(progress)
        state.rollout_end_pending = interrupted  # An interrupted evaluation is repeated on resuming.
        interval = state.settings.checkpoint_steps
        if interval and progress.step // interval > (progress.step - state.settings.rollout_size) // interval:
            self._save()

    def _evaluate(self, progress: Progress) -> bool:
        """Evaluate the policy and log its scores. Return False if that was interrupted."""
        state = self._state
        with state.clock.evaluating():
            scores = state.evaluator.evaluate(state.current_policy(), progress)
            state.source.after_evaluation()
        if scores is None:
            return False
        self._log({"train_seconds": state.clock.train_seconds, **scores})
        match_results = [
            f"{points:.0%} against {key.removeprefix(POINTS_PREFIX)}"
            for key, points in scores.items()
            if key.startswith(POINTS_PREFIX)
        ]
        result = ", ".join(match_results) or format_return(scores["eval_return"])
        if "eval_success_rate" in scores:
            result += f", success {scores['eval_success_rate']:.0%}"
        if "eval_cost" in scores:
            result += f", cost {format_return(scores['eval_cost'])}"
        self._display.print(f"      evaluation at {state.source.steps:,} steps: {result}")
        return True

    def _row_is_due(self) -> bool:
        """Return whether the latest rollout should be followed by a row of training metrics."""
        now, last = self._rollout_progress, self._last_row_progress
        if interval := self._state.settings.log_steps:
            return now.step // interval > last.step // interval
        is_overdue = self._state.clock.seconds - self._last_row.seconds >= _MAX_SECONDS_BETWEEN_ROWS
        return is_overdue or int(now.fraction * _MIN_ROWS_PER_RUN) > int(last.fraction * _MIN_ROWS_PER_RUN)

    def _log_training_row(self) -> None:
        state, now = self._state, self._timestamp()
        if now.steps == state.logged_step:
            return
        row = {
            "train_seconds": now.train_seconds,
            "updates": state.updates,
            "episodes": state.source.episodes,
        }
        if now.steps > self._last_row.steps:
            row["steps_per_second"] = _steps_per_second(self._last_row, now)
        if means := state.source.recent_means():
            row["return"], row["episode_length"] = means
        if state.settings.actors:
            row["staleness"] = self._staleness
        row |= self._scheduled_values
        if self._update_report:
            row |= self._update_report.scalars
        self._log(row)
        self._update_report = None
        self._last_row, self._last_row_progress = now, self._current_progress()
        state.logged_step = now.steps

    def _log_changes(self) -> None:
        """Log and print the live changes that take effect at this step."""
        for change in self._state.settings.changes:
            if change.step == self._rollout_progress.step:
                self._log({"changed": change.settings})
                values = ", ".join(f"{key}={value}" for key, value in change.settings.items())
                self._display.print(f"      from {change.step:,} steps: {values}")

    def _log(self, metrics: Mapping[str, Any], histograms: Mapping[str, np.ndarray] | None = None) -> None:
        """Write a row of metrics at the current step, and pass it to the callbacks."""
        row = self._logger.write(self._state.source.steps, metrics, histograms)
        if self._callbacks:
            with fork_torch_rng(self._state.settings.gpu):  # A callback must not change what is learned.
                self._callbacks.on_row(row)

    def _poll(self) -> None:
        """Update the display, answer any requests, and save a checkpoint if it is time."""
        state = self._state
        self._show_status()
        if self._folder.stop_request.exists():
            self._folder.stop_request.unlink()
            self._interrupts.pending = True
        for request in pending_requests(self._folder):
            try:
                change = validate_change(state.settings, read_json(request))
            except InputError as error:
                notice(f"A change was refused, and training continues. {error}")
                continue
            state.settings = state.settings.with_change(change, after=state.source.steps)
            self._folder.update(settings=state.settings.to_dict())
        if state.clock.seconds - self._last_save_seconds >= state.settings.checkpoint_seconds:
            self._save()

    def _save(self) -> None:
        self._state.save(self._folder, self._logger)
        self._last_save_seconds = self._state.clock.tick()

    def _current_progress(self) -> Progress:
        state, minutes = self._state, self._state.settings.minutes
        time_fraction = state.clock.seconds / 60 / minutes if minutes else 0.0
        return Progress(state.source.steps, state.settings.steps, time_fraction)

    def _timestamp(self) -> _Timestamp:
        progress, clock = self._current_progress(), self._state.clock
        return _Timestamp(progress.step, progress.fraction, clock.seconds, clock.train_seconds)

    def _show_status(self, *, final: bool = False) -> None:
        now, means = self._timestamp(), self._state.source.recent_means()
        recent_return = f"return {format_return(means[0])}  " if means else ""
        text = (
            f"{now.steps:,} steps  {_steps_per_second(self._start, now):,.0f} steps/s  "
            f"{recent_return}{self._time_left(now)} left"
        )
        fraction = max(now.fraction, self._current_progress().time_fraction)
        self._display.show(text, min(1.0, fraction), final=final)

    def _time_left(self, now: _Timestamp) -> str:
        """Return the time until the step limit or the time limit, whichever comes first, as H:MM:SS."""
        start, estimates = self._start, []
        if minutes := self._state.settings.minutes:
            estimates.append(max(0.0, 60 * minutes - now.seconds))
        if now.fraction > start.fraction:
            seconds_for_whole_run = (now.seconds - start.seconds) / (now.fraction - start.fraction)
            estimates.append((1 - now.fraction) * seconds_for_whole_run)
        if not estimates:
            return "-"
        return str(timedelta(seconds=math.ceil(min(*estimates, 1e9))))  # A timedelta can overflow.


def _steps_per_second(earlier: _Timestamp, later: _Timestamp) -> float:
    return (later.steps - earlier.steps) / max(later.train_seconds - earlier.train_seconds, 1e-9)
