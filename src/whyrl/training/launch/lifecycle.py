"""Everything around the training loop: building the agent and environments, the final score, and cleanup."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TextIO

from whyrl.agents.abilities import DemonstrationLearner
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.config.log_settings import names_log
from whyrl.core.errors import InputError, RunError, describe_exception, notice
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State, capture, restore
from whyrl.core.task import TaskKind
from whyrl.envs.gym.goal_reward import open_goal_reward
from whyrl.evaluation.episode_limit import cut_off_notice
from whyrl.evaluation.tasks import SCORING
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import read_policy_settings
from whyrl.runs.tensor_files import read_arrays
from whyrl.system.interrupts import InterruptFlag
from whyrl.training.callbacks import CallbackList
from whyrl.training.cluster.connection import LOCAL
from whyrl.training.cluster.source import RaySource
from whyrl.training.demonstrations import record_demonstration, with_logged_demonstration
from whyrl.training.evaluator import Evaluator
from whyrl.training.experience import ExperienceSource, open_local_source
from whyrl.training.launch.code_digests import code_entries
from whyrl.training.launch.final_score import score_run, unscored_run
from whyrl.training.launch.resume_checks import restore_and_check
from whyrl.training.loggers.learning_curve import write_learning_curve
from whyrl.training.loggers.metrics_logger import MetricsLogger
from whyrl.training.loggers.world_model import write_world_model_report
from whyrl.training.loop import TrainingLoop
from whyrl.training.result import Interrupted, Run
from whyrl.training.run_setup import RunSetup
from whyrl.training.state import TrainingState
from whyrl.training.torch_rng import fork_torch_rng, seed_torch_rng, seeded_torch
from whyrl.viz.formatting import format_count
from whyrl.viz.progress import ProgressDisplay, format_return

_VALUE_BOUNDS = "value_bounds/"  # in the state of a policy that has a `ValueBounds`


class RunHooks(NamedTuple):
    """What differs between a run in an environment and a run on a log."""

    print_header: Callable[[ProgressDisplay], None]
    score: Callable[[], Run]  # once training has ended


def start_run(
    setup: RunSetup, folder: RunFolder, *, name: str, callbacks: CallbackList, progress: bool | TextIO
) -> Run:
    """Train a new run in `folder`. Nothing is written until everything that could refuse it is built."""
    interrupts = InterruptFlag()
    with _open_training_state(setup, folder, interrupts) as state:
        entries = _initialize(state, setup)
        with folder.locked(), interrupts:
            folder.require_unused()
            baselines = setup.baselines and setup.baselines.to_json()
            choices = [{"settings": choice.settings, "reason": choice.reason} for choice in setup.choices]
            folder.create(
                setup.settings,
                name=name,
                baselines=baselines,
                choices=choices,
                command=setup.command,
                **entries,
                **code_entries(setup),
            )
            try:
                return _train(setup, state, folder, interrupts, callbacks, progress, record_entries={})
            except InputError:
                if state.source.steps == 0:
                    folder.discard()
                raise


def continue_run(
    setup: RunSetup, folder: RunFolder, *, callbacks: CallbackList, progress: bool | TextIO
) -> Run:
    """Train the run in `folder` from its checkpoint. The caller holds the folder's lock."""
    interrupts = InterruptFlag()
    with _open_training_state(setup, folder, interrupts) as state:
        folder.remove_partial_files()
        if folder.checkpoint.exists():
            record_entries = restore_and_check(state, setup, folder)
        else:  # Its first save failed.
            setup = with_logged_demonstration(setup, None, is_whole=False)
            record_entries = code_entries(setup) | _initialize(state, setup)
        with interrupts:
            folder.update(settings=setup.settings.to_dict(), status="running")
            return _train(
                setup, state, folder, interrupts, callbacks, progress, record_entries=record_entries
            )


@contextlib.contextmanager
def _open_training_state(
    setup: RunSetup, folder: RunFolder, interrupts: InterruptFlag
) -> Iterator[TrainingState]:
    """Yield a new agent with its environments."""
    settings, env_factory, env_spaces = setup.settings, setup.env_factory, setup.env_spaces
    workers = setup.recommended_workers
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(env_factory.close)
        cleanup.enter_context(seeded_torch(settings))
        source: ExperienceSource
        if settings.actors:
            source = cleanup.enter_context(contextlib.closing(RaySource(setup)))
        else:
            source = cleanup.enter_context(open_local_source(setup))
        scorer = SCORING[env_factory.task.kind].make_scorer(env_factory, env_spaces, settings, workers)
        cleanup.callback(scorer.close)
        evaluator = Evaluator(settings, env_factory, env_spaces, folder, scorer, lambda: interrupts.pending)
        goal_reward = None
        if env_spaces.has_goals and isinstance(settings, HindsightSettings) and settings.hindsight_fraction:
            goal_reward = cleanup.enter_context(open_goal_reward(env_factory, env_spaces))
        seed_torch_rng(settings.gpu, derive_seed(settings.seed, "torch"))  # The environments may have drawn.
        yield TrainingState(setup, source, evaluator, goal_reward)


def _initialize(state: TrainingState, setup: RunSetup) -> dict[str, Any]:
    """Give the agent any `start_from` and demonstration, and begin. Return entries for run.json."""
    if setup.settings.start_from:
        parent = Path(setup.settings.start_from)
        _, parent_spaces = read_policy_settings(parent)
        if setup.settings.policy_columns:  # Its columns have been matched. It competes for the best policy.
            state.evaluator.evaluate_before_first_step()
            state.rollout_end_pending = True
        else:
            setup.env_spaces.require_compatible(parent_spaces, setup.settings.env)
        weights, _ = read_arrays(parent)
        restore(state.agent.policy, _with_own_bounds(weights, capture(state.agent.policy)))
    entries = _demonstrate(state, setup)
    state.source.start()
    return entries


def _demonstrate(state: TrainingState, setup: RunSetup) -> dict[str, Any]:
    """Record the run's demonstration for the agent, if it has one, and return its steps and score."""
    settings = setup.settings
    if not isinstance(settings, DemonstrationSettings) or settings.demonstrations is None:
        return {}
    assert isinstance(state.agent, DemonstrationLearner)
    state.clock.start()
    with fork_torch_rng(settings.gpu), state.clock.without_compile_time():
        demonstration, returns = setup.demonstration or record_demonstration(
            setup.env_factory, setup.env_spaces, settings
        )
    state.clock.tick()
    state.agent.observe_demonstration(demonstration)
    state.evaluator.evaluate_before_first_step()
    state.rollout_end_pending = True
    return {
        "demonstration_steps": settings.demonstration_steps,
        "demonstration_return": fmean(returns) if returns else None,
        "demonstration_episodes": len(returns),
    }


def _with_own_bounds(inherited: State, own: State) -> State:
    """Return a parent policy's state, except for the bounds on its values, which other rewards gave."""
    kept = {name: array for name, array in inherited.items() if not name.startswith(_VALUE_BOUNDS)}
    return kept | {name: array for name, array in own.items() if name.startswith(_VALUE_BOUNDS)}


def _train(
    setup: RunSetup,
    state: TrainingState,
    folder: RunFolder,
    interrupts: InterruptFlag,
    callbacks: CallbackList,
    progress: bool | TextIO,
    *,
    record_entries: dict[str, Any],
) -> Run:
    hooks = RunHooks(
        partial(_print_header, setup, folder),
        partial(score_run, setup, state, folder, lambda: interrupts.pending),
    )
    run = train_and_record(
        state, folder, hooks, interrupts, callbacks, progress, record_entries=record_entries
    )
    if run.cut_episodes and not setup.env_factory.traits.truncates_by_protocol:
        notice(cut_off_notice(run.cut_episodes, run.episodes))
    return run


def train_and_record(
    state: TrainingState,
    folder: RunFolder,
    hooks: RunHooks,
    interrupts: InterruptFlag,
    callbacks: CallbackList,
    progress: bool | TextIO,
    *,
    record_entries: dict[str, Any],
) -> Run:
    """Run the loop, score the result, and record the outcome in run.json.

    `record_entries` are written to run.json once the checkpoint agrees with them.
    """
    display = ProgressDisplay.on(progress)
    with _recording_failure(state, folder):
        logger = MetricsLogger(folder, step=state.source.steps, size=state.metrics_bytes)
        with contextlib.closing(display), contextlib.closing(logger):
            if not folder.checkpoint.exists() or "env_changed_at" in record_entries:
                state.save(folder, logger)
            if record_entries:
                folder.update(**record_entries)
            hooks.print_header(display)
            with state.clock.without_compile_time():
                finished = TrainingLoop(
                    state, folder, logger=logger, display=display, callbacks=callbacks, interrupts=interrupts
                ).run()
            state.save(folder, logger)
        run = hooks.score() if finished else unscored_run(state, folder)

    steps = run.steps
    folder.update(
        **run.to_dict(),
        gave_up=state.evaluator.gave_up,
        plateaued=state.evaluator.has_plateaued,
        stopped_by_callback=callbacks.stop_requested,
    )
    if run.status == "interrupted":
        raise Interrupted(f"Interrupted and saved at step {steps:,}. To continue: whyrl resume {folder}", run)
    if not state.updates:
        notice(
            f"The run ended after {steps:,} steps, before its first update, so the agent has learned nothing."
        )
    write_learning_curve(folder, state.settings)
    write_world_model_report(state.agent, folder, env=state.settings.source_name)
    return run


@contextlib.contextmanager
def _recording_failure(state: TrainingState, folder: RunFolder) -> Iterator[None]:
    """Mark the run as failed if an exception escapes. whyrl's own errors also say how to resume it."""
    try:
        yield
    except Exception as error:
        is_whyrl_error = isinstance(error, InputError | RunError)
        with contextlib.suppress(RunError):
            folder.update(status="failed", error=str(error) if is_whyrl_error else describe_exception(error))
        steps = state.source.steps
        if not is_whyrl_error or (steps == 0 and isinstance(error, InputError)):
            raise
        message = f"{error}\nTraining stopped at step {steps:,}."
        if folder.checkpoint.exists():
            message += f" The last checkpoint is intact: whyrl resume {folder}"
        raise type(error)(message) from error.__cause__


def _print_header(setup: RunSetup, folder: RunFolder, display: ProgressDisplay) -> None:
    """Print what is being trained and where, and any warnings about the environment."""
    settings, env_factory = setup.settings, setup.env_factory
    workers = setup.num_workers
    if settings.actors:
        place = "on this machine" if (setup.ray or LOCAL) == LOCAL else f"at {setup.ray}"
        mode = f"{format_count(settings.actors, 'Ray actor')} {place}"
    elif env_factory.task.kind is TaskKind.TURN_BASED_GAME:
        mode = "self-play"
    elif env_factory.is_compiled:
        mode = "compiled"
    else:
        mode = f"on {format_count(workers, 'worker')}" if workers else "in this process"
    envs = "1 env" if settings.num_envs == 1 else f"{settings.num_envs} envs"
    display.print(f"Training {settings.algorithm_label} on {settings.env} ({envs}, {mode}) in {folder}")
    display.print(f"      observations: {setup.env_spaces.observations.describe()}")
    display.print(f"      actions: {setup.env_spaces.actions.describe()}")
    if (record := folder.read_record()).get("demonstration_steps"):
        display.print(f"      demonstration: {_describe_demonstration(record)}")
    for choice in setup.choices:
        display.print(f"      {choice.describe()}")
    if setup.command:
        display.print(f"To repeat it: {setup.command}")
    for warning in setup.findings.warnings:
        notice(warning)


def _describe_demonstration(record: dict[str, Any]) -> str:
    steps, episodes = f"{record['demonstration_steps']:,} steps", record.get("demonstration_episodes")
    if names_log(record["settings"]["demonstrations"]):
        score = f", whose episodes scored {format_return(record['demonstration_return'])}" if episodes else ""
        return f"{steps} of a log{score}"
    if not episodes or record.get("demonstration_return") is None:
        return (
            f"{steps}; whyrl cannot tell the controller's score, as no episode ended before the noise began"
        )
    score = format_return(record["demonstration_return"])
    return f"{steps}; the controller scored {score}, over {episodes} of its episodes without noise"
