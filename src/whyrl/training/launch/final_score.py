"""The result of a run: its final score, beside the baselines that show whether the task was done."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from whyrl.core.task import TaskKind
from whyrl.evaluation.baselines import Baselines, Budget, measure_baselines
from whyrl.evaluation.remarks import keeps_limit, remarks_on
from whyrl.evaluation.sample import ReturnSample
from whyrl.runs.folder import RunFolder
from whyrl.training.result import Run
from whyrl.training.run_setup import RunSetup
from whyrl.training.state import TrainingState


def unscored_run(state: TrainingState, folder: RunFolder) -> Run:
    """Return the result of an interrupted run. It keeps any baselines that have been measured."""
    record = folder.read_record()
    keys = ("baselines", "demonstration_steps", "demonstration_return")
    kept: dict[str, Any] = {key: record[key] for key in keys if key in record}
    steps, seconds = state.source.steps, state.clock.train_seconds
    return Run(folder.path, "interrupted", steps, seconds, None, state.exact, **kept)


def with_score(run: Run, sample: ReturnSample) -> Run:
    """Return a run as finished, with the score of its final episodes."""
    summary = sample.summary
    return replace(
        run,
        status="finished",
        mean_return=summary.mean_return,
        interval=sample.interval,
        standard_error=summary.standard_error,
        episodes=summary.episodes,
        cut_episodes=sample.cut_episodes,
    )


def score_run(
    setup: RunSetup, state: TrainingState, folder: RunFolder, is_interrupted: Callable[[], bool]
) -> Run:
    """Score a run whose training has ended, and return its result, which is unscored after an interrupt."""
    unscored = unscored_run(state, folder)
    sample = state.evaluator.final_score(steps=unscored.steps, seconds=unscored.train_seconds)
    if sample is None:
        return unscored
    summary, limit, run = sample.summary, setup.settings.cost_limit, with_score(unscored, sample)
    if setup.env_factory.task.kind is not TaskKind.SINGLE_AGENT:
        return run

    baselines, steps = Baselines.from_record(folder.read_record()), setup.settings.baseline_steps
    if steps or baselines.constant is None:
        budget = Budget.after_training(run.steps, run.train_seconds) if steps is None else Budget(steps)
        baselines = measure_baselines(
            setup.env_factory, setup.env_spaces, setup.settings, budget, stop=is_interrupted
        )
        if is_interrupted():
            return unscored
    remarks, is_kept = remarks_on(summary, baselines, limit), keeps_limit(summary, limit)
    if is_kept is False and state.evaluator.best_rank.cost_margin:
        remarks.append("No evaluated policy kept the limit, so the best policy is the one that came nearest.")
    return replace(
        run,
        terminated_rate=summary.terminated_rate,
        mean_length=summary.mean_length,
        success_rate=summary.success_rate,
        mean_cost=summary.mean_cost,
        keeps_limit=is_kept,
        baselines=baselines.to_json(),
        remarks=tuple(remarks),
    )
