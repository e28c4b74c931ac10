"""A run from its first or resumed step to its saved end, and all that must be closed again after it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import torch

from whyrl.catalog import score_caveat
from whyrl.causal.settings import CausalSettings
from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.seeding import derive_seed
from whyrl.core.state import restore
from whyrl.envs.vector.vectorization import make_vec_env, worker_count
from whyrl.evaluation.episode_limit import cut_off_notice
from whyrl.evaluation.scorers import POINTS_PREFIX, make_scorer
from whyrl.nets.threads import training_threads
from whyrl.runs.files import atomic_write
from whyrl.runs.folder import RunFolder
from whyrl.runs.metrics import downsample_series, read_metrics
from whyrl.runs.policy_file import read_policy_settings
from whyrl.runs.tensor_files import read_arrays
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.evaluator import Evaluator
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.loop import TrainingLoop
from whyrl.training.result import Interrupted, Run
from whyrl.training.resume_checks import restore_and_check
from whyrl.training.run_setup import RunSetup
from whyrl.training.state import TrainingState
from whyrl.training.torch_rng import fork_torch_rng, seed_torch_rng
from whyrl.viz.curve import draw_curve
from whyrl.viz.progress import ProgressDisplay

_CURVES = {"return": "training, last 100 episodes", "eval_return": "evaluation, greedy"}


def start_run(setup: RunSetup, folder: RunFolder, *, name: str, progress: bool | TextIO) -> Run:
    """Nothing is written until everything that could refuse the run has been built."""
    settings, interrupts = setup.settings, InterruptFlag()
    with _open_job(setup, folder, interrupts) as job:
        _start(job, setup)
        with folder.locked(), interrupts:
            folder.require_unused()
            folder.create(settings, name=name, fingerprint=setup.fingerprint)
            try:
                return _train(setup, job, folder, interrupts, progress)
            except InputError:
                if job.collector.steps == 0:
                    folder.discard()
                raise


def continue_run(setup: RunSetup, folder: RunFolder, *, progress: bool | TextIO) -> Run:
    """The caller holds the folder's lock."""
    interrupts = InterruptFlag()
    with _open_job(setup, folder, interrupts) as job:
        folder.remove_partial_files()
        if folder.checkpoint.exists():
            entries = restore_and_check(job, setup, folder)
        else:  # Its first save failed.
            entries = {"fingerprint": setup.fingerprint}
            _start(job, setup)
        with interrupts:
            folder.update(settings=setup.settings.to_dict(), status="running")
            return _train(setup, job, folder, interrupts, progress, entries)


def _start(job: TrainingState, setup: RunSetup) -> None:
    if setup.settings.start_from:
        parent = Path(setup.settings.start_from)
        setup.env_spaces.require_compatible(read_policy_settings(parent)[1], setup.settings.env)
        restore(job.agent.policy, read_arrays(parent)[0])
    job.begin()


@contextlib.contextmanager
def _open_job(setup: RunSetup, folder: RunFolder, interrupts: InterruptFlag) -> Iterator[TrainingState]:
    """The caller's torch generator and thread count are as they were afterwards."""
    settings, env_factory, env_spaces, workers = (
        setup.settings,
        setup.env_factory,
        setup.env_spaces,
        setup.recommended_workers,
    )
    if settings.gpu >= 0 and settings.gpu >= torch.cuda.device_count():
        raise InputError(
            f"There is no GPU {settings.gpu}: PyTorch {torch.__version__} sees {torch.cuda.device_count()} "
            "CUDA devices. Use --gpu -1 for the CPU."
        )
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(env_factory.close)
        cleanup.enter_context(fork_torch_rng(settings.gpu))
        cleanup.enter_context(training_threads(settings.threads or 1))
        env = make_vec_env(
            env_factory, env_spaces, settings, num_envs=settings.num_envs, recommended_workers=workers
        )
        cleanup.callback(env.close)
        scorer = make_scorer(env_factory, env_spaces, settings, recommended_workers=workers)
        cleanup.callback(scorer.close)
        examiner = Evaluator(setup, folder, scorer, lambda: interrupts.pending)
        seed_torch_rng(settings.gpu, derive_seed(settings.seed, "torch"))
        yield TrainingState(setup, env, examiner)


def _train(
    setup: RunSetup,
    job: TrainingState,
    folder: RunFolder,
    interrupts: InterruptFlag,
    progress: bool | TextIO,
    entries: dict[str, Any] | None = None,
) -> Run:
    """`entries` go into run.json once the checkpoint agrees with them."""
    display = ProgressDisplay.on(progress)
    try:
        logs = MetricsLogger(folder, step=job.collector.steps, size=job.metrics_bytes)
        with contextlib.closing(display), contextlib.closing(logs):
            if not folder.checkpoint.exists() or "env_changed_at" in (entries or {}):
                job.save(folder, logs)
            if entries:
                folder.update(**entries)
            _introduce(setup, folder, display)
            finished = TrainingLoop(job, folder, logs, display, interrupts).run()
            job.save(folder, logs)
        steps, seconds = job.collector.steps, job.clock.train_seconds
        score = job.evaluator.final_score(steps=steps, seconds=seconds) if finished else None
    except (InputError, RunError) as error:
        with contextlib.suppress(RunError):
            folder.update(status="failed", error=str(error))
        if job.collector.steps == 0 and isinstance(error, InputError):
            raise
        kept = f" The last checkpoint is whole: whyrl resume {folder}" if folder.checkpoint.exists() else ""
        raise type(error)(
            f"{error}\nTraining stopped at step {job.collector.steps:,}.{kept}"
        ) from error.__cause__

    if score is None:
        run = Run(folder.path, "interrupted", steps, seconds, None, job.exact)
    else:
        closing = (score.interval, len(score.returns), score.cut_episodes)
        run = Run(folder.path, "finished", steps, seconds, score.mean, job.exact, *closing)
    folder.update(**run.as_data(), gave_up=job.evaluator.gave_up)
    if run.status == "interrupted":
        raise Interrupted(f"Interrupted and saved at step {steps:,}. To go on: whyrl resume {folder}", run)
    if run.cut_episodes and not setup.env_factory.is_atari:
        notice(cut_off_notice(run.cut_episodes, run.episodes))
    if not job.updates:
        notice(
            f"The run ended after {steps:,} steps, before its first update, so the agent has learned nothing."
        )
    settings = job.settings
    caveat = score_caveat(settings.env, settings.env_args)
    _draw_curve(folder, title=f"{settings.algorithm} on {Path(settings.env).name} {caveat}")
    if isinstance(settings, CausalSettings):
        from whyrl.training.causal_outputs import describe_model

        describe_model(job.agent, folder, env=settings.env)
    return run


def _introduce(setup: RunSetup, folder: RunFolder, display: ProgressDisplay) -> None:
    settings = setup.settings
    workers = min(settings.num_envs, worker_count(setup.env_factory, settings, setup.recommended_workers))
    place = f"on {workers} workers" if workers else "in this process"
    place = (
        "self-play"
        if setup.env_factory.num_players == 2
        else "compiled"
        if setup.env_factory.physics
        else place
    )
    num_envs = "1 copy" if settings.num_envs == 1 else f"{settings.num_envs} copies"
    display.print(f"Training {settings.algorithm} on {settings.env} ({num_envs}, {place}) in {folder}")
    display.print(f"      observations: {setup.env_spaces.observations.describe()}")
    display.print(f"      actions: {setup.env_spaces.actions.describe()}")
    for warning in setup.findings.warnings:
        notice(warning)


def _draw_curve(folder: RunFolder, *, title: str) -> None:
    points = downsample_series(
        read_metrics(folder.metrics), lambda key: key in _CURVES or key.startswith(POINTS_PREFIX)
    )
    against = {
        key: f"against {key.removeprefix(POINTS_PREFIX)}" for key in points if key.startswith(POINTS_PREFIX)
    }
    lines = {label: points.get(key, []) for key, label in (against or _CURVES).items()}
    with atomic_write(folder.curve) as temporary:
        draw_curve(
            temporary, title=title, ylabel="share of points" if against else "mean return", lines=lines
        )
