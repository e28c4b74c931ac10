"""Starts and resumes a run that learns from a log, and judges its policy on the rows that were kept back."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.causal.logs.problem import read_problem
from whyrl.config.log_settings import DATA_FRAME
from whyrl.config.offline_settings import OfflineSettings
from whyrl.core.errors import InputError, notice
from whyrl.evaluation.offline.api import make_evaluator
from whyrl.evaluation.offline.evaluator import TooFewRowsError
from whyrl.evaluation.offline.players import LogPolicyPlayer
from whyrl.evaluation.single_agent import make_episode_scorer
from whyrl.nets.threads import training_threads
from whyrl.runs.folder import RunFolder, versions
from whyrl.runs.policy_file import read_policy
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.callbacks import CallbackList
from whyrl.training.evaluator import Evaluator
from whyrl.training.launch.final_score import unscored_run, with_score
from whyrl.training.launch.lifecycle import RunHooks, train_and_record
from whyrl.training.launch.resume_checks import machine_changes
from whyrl.training.offline.setup import OfflineSetup, TrainingLog, read_training_log, resolve_offline_setup
from whyrl.training.offline.source import LogSource
from whyrl.training.result import Interrupted, Run
from whyrl.training.state import TrainingState
from whyrl.training.torch_rng import seeded_torch
from whyrl.viz.progress import ProgressDisplay

_SCORING_ENVS = 16


def start_offline_run(
    setup: OfflineSetup, folder: RunFolder, *, name: str, callbacks: CallbackList, progress: bool | TextIO
) -> Run:
    """Train a new run in `folder`, without judging it yet."""
    interrupts = InterruptFlag()
    with _open_training_state(setup, folder, interrupts) as state, folder.locked(), interrupts:
        folder.require_unused()
        folder.create(setup.settings, name=name, log_digest=setup.digest)
        return _train(setup, state, folder, interrupts, callbacks, progress)


def continue_offline_run(
    settings: OfflineSettings,
    data: object,
    folder: RunFolder,
    *,
    callbacks: CallbackList,
    progress: bool | TextIO,
) -> Run:
    """Train the run in `folder` from its checkpoint, and judge it. The caller holds the folder's lock."""
    if data is None and settings.data == DATA_FRAME:
        raise InputError("This run learns from a DataFrame. Give it again, as whyrl.resume(run, data=...).")
    if data is None and not Path(str(settings.data)).exists():
        raise InputError(
            f"This run learns from {settings.data}, which is gone. Say where it is now with --data."
        )
    record, log = folder.read_record(), read_training_log(settings.data if data is None else data, settings)
    setup = replace(resolve_offline_setup(settings.to_dict(), log, resuming=True), settings=settings)
    if setup.digest != record.get("log_digest") or log.columns != settings.log_columns:
        raise InputError(
            f"{log.problem.log.source} has changed since {folder} began to learn from it. Start a new run."
        )
    interrupts = InterruptFlag()
    with _open_training_state(setup, folder, interrupts) as state:
        folder.remove_partial_files()
        if folder.checkpoint.exists():
            state.load(folder)
        reasons = list(machine_changes(settings, record))
        if settings.steps is None:
            reasons.append("its schedules depend on elapsed time")
        if reasons:
            notice(f"This resume is approximate: {reasons[0]}.")
        state.exact = state.exact and not reasons
        with interrupts:
            folder.update(settings=settings.to_dict(), status="running", versions=versions(), estimate=None)
            run = _train(setup, state, folder, interrupts, callbacks, progress)
    return judge_run(run, setup, ProgressDisplay.on(progress))


def judge_run(run: Run, setup: OfflineSetup, display: ProgressDisplay, **entries: Any) -> Run:
    """Return a trained run with the verdict that `whyrl eval --data` gives, and record it with `entries`."""
    settings, problem, folder = setup.settings, setup.log.problem, RunFolder(run.path)
    folder.update(**entries)
    remark = "The log has no reward, so whyrl cannot tell how good the policy is. Give --reward or --cost."
    if setup.trajectories.has_reward:
        display.print("Judging the policy on the rows that were kept back")
        policy = trained_policy(run)
        try:
            with training_threads(1):
                whole = read_problem(
                    problem.log, settings.lags, kept=[column.name for column in problem.columns.state]
                )
                evaluator = make_evaluator(whole, policy, gamma=settings.gamma, seed=0)
                player = LogPolicyPlayer(policy, evaluator.trajectories.history)
                run, remark = replace(run, estimate=evaluator.evaluate(player).to_dict()), ""
        except TooFewRowsError as error:
            remark = f"whyrl cannot tell how good the policy is. {error}"
        except KeyboardInterrupt:
            message = f"The policy is saved, but has not been judged. To judge it: whyrl resume {folder}"
            raise Interrupted(message, run) from None
    run = replace(run, remarks=(*run.remarks, *filter(None, [remark])))
    folder.update(**run.to_dict())
    return run


def trained_policy(run: Run) -> ColumnPolicy:
    """Return the policy of a run on a log."""
    policy = read_policy(RunFolder(run.path).default_policy).policy
    assert isinstance(policy, ColumnPolicy)
    return policy


def describe_log(log: TrainingLog, display: ProgressDisplay) -> None:
    """Print what has been understood of the log."""
    problem, kept_back = log.problem, int((~log.is_training).sum())
    display.print(f"Read {problem.log.source}")
    for line in (*problem.describe(), f"kept back to judge the policy: {kept_back:,} rows"):
        display.print(f"      {line}")


@contextlib.contextmanager
def _open_training_state(
    setup: OfflineSetup, folder: RunFolder, interrupts: InterruptFlag
) -> Iterator[TrainingState]:
    settings, env_factory, scorer = setup.settings, setup.log.env_factory, None
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(seeded_torch(settings))
        if env_factory:
            cleanup.callback(env_factory.close)
            scoring = settings.model_copy(update={"num_envs": _SCORING_ENVS})
            scorer = cleanup.enter_context(
                contextlib.closing(make_episode_scorer(env_factory, setup.env_spaces, scoring, 0))
            )
            scorer.selects_best_policy = False  # The result is what the log alone would have given.
        evaluator = Evaluator(
            settings, env_factory, setup.env_spaces, folder, scorer, lambda: interrupts.pending
        )
        yield TrainingState(setup, LogSource(setup), evaluator, None)


def _train(
    setup: OfflineSetup,
    state: TrainingState,
    folder: RunFolder,
    interrupts: InterruptFlag,
    callbacks: CallbackList,
    progress: bool | TextIO,
) -> Run:
    settings = setup.settings

    def print_header(display: ProgressDisplay) -> None:
        scoring = f", scored in {settings.env}," if settings.env else ""
        display.print(
            f"Training {settings.algorithm} on {len(setup.steps):,} logged steps{scoring} in {folder}"
        )

    def score() -> Run:
        run = unscored_run(state, folder)
        if not settings.env:
            return replace(run, status="finished")
        sample = state.evaluator.final_score(steps=run.steps, seconds=run.train_seconds)
        return run if sample is None else with_score(run, sample)

    hooks = RunHooks(print_header, score)
    return train_and_record(state, folder, hooks, interrupts, callbacks, progress, record_entries={})
