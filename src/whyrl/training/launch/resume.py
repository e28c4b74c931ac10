"""`whyrl.resume`, which continues a run from its checkpoint."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from whyrl.catalog.algorithms import declare_algorithm
from whyrl.catalog.environments import declare_environment
from whyrl.config import user_code
from whyrl.config.log_settings import declare_log
from whyrl.config.offline_settings import OfflineSettings
from whyrl.config.settings import Settings
from whyrl.config.validation import check_change_applies, validate, validate_change
from whyrl.core.errors import InputError, notice
from whyrl.core.schedules import is_relative, to_absolute_steps
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.vector.vectorization import max_num_envs
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.migrations import original_version
from whyrl.runs.saved_settings import parse_saved_settings
from whyrl.runs.tensor_files import read_header
from whyrl.training.callbacks import Callback, CallbackList
from whyrl.training.cluster.actor_settings import require_actors_apply
from whyrl.training.result import Run
from whyrl.training.run_setup import RunSetup, make_setup

# These settings do not affect what is learned, so a resume may replace them although they are not live.
_OPERATIONAL_SETTINGS = (
    *("workers", "env_timeout", "gpu", "threads", "checkpoint_seconds", "render", "debug", "lograte"),
    *("eval_every", "opponents", "kept_policies", "stop_at_return", "stop_below_return", "final_episodes"),
    *("baseline_steps", "patience", "actors"),
    "encoder",  # to say where its code has moved
)


class _CheckpointSummary(NamedTuple):
    steps: int = 0
    seconds: float = 0.0
    reached_goal: bool = False


@user_code.temporary_import_paths()
def resume(
    run: str | os.PathLike[str],
    *,
    steps: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env: object = None,
    data: Any = None,
    ray: str | None = None,
    callbacks: Iterable[Callback] = (),
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Run:
    """Continue a run from its last checkpoint, with the same result as if it had never stopped.

    A finished run is extended only if `steps` or `minutes` is given. Otherwise it is only scored again.

    Args:
        run: The run folder.
        steps: The run's new total of environment steps.
        minutes: How much longer it may train, from now.
        settings: Changes to the live settings, such as `learning_rate`, and to those that do not affect
            learning, such as `workers`, `gpu` and `debug`. Give `encoder` or `algorithm` only if that code
            of yours has moved or has no importable name.
        env: The environment, only if its code has moved or has no importable name.
        data: The log that the run learns from, only if it has moved or is a DataFrame.
        ray: The Ray cluster of a run that has actors. A run does not record it, and the default is "local".
        callbacks: As in `train`. Callbacks are not saved with a run.
        allow_import: Whether to import code that the run names and that you have not named before.
        progress: A stream to show progress on, True for stderr, or False for none.
    """
    callback_list = CallbackList(callbacks)
    folder = RunFolder(Path(run))
    folder.require_run()
    with folder.locked():
        changes = dict(settings or {})
        record = folder.read_record()
        old = _saved_settings(folder, record, changes.pop("algorithm", None), allow_import=allow_import)
        checkpoint = _read_checkpoint_summary(folder)
        if isinstance(changes.get("encoder"), str):
            changes["encoder"] = user_code.declare(changes["encoder"])
        operational = {key: changes.pop(key) for key in _OPERATIONAL_SETTINGS if key in changes}
        if env is not None:
            operational["env"] = declare_environment(env)
        is_offline = isinstance(old, OfflineSettings) and old.data is not None
        if data is not None and not is_offline:
            raise InputError(f"{folder} learns in an environment, so it takes no log.")
        if data is not None:
            operational["data"] = declare_log(data)
        if is_offline and env is not None and not old.env:
            raise InputError(
                f"{folder} learns from a log. To go on in a simulator: whyrl train --from {folder} --env ENV"
            )
        if record.get("status") == "finished":
            if steps is None and minutes is None:
                callback_list.stop_requested = record.get("stopped_by_callback") is True
                notice(
                    f"This run is finished, at {checkpoint.steps:,} steps, so it is only scored again. "
                    "To extend it, give --steps or --minutes."
                )
            else:  # What ended the run would end it again at once.
                operational.setdefault("patience", None)
                if checkpoint.reached_goal:
                    operational.setdefault("stop_at_return", None)
        new = _replace(_with_new_length(old, checkpoint, steps, minutes), **operational)
        if (new.actors is None) != (old.actors is None) or (ray and not old.actors):
            raise InputError(
                "A run cannot gain or lose its actors. Start a new one from its weights: whyrl train --from."
            )
        if changes:
            new = new.with_change(validate_change(new, changes), after=checkpoint.steps)
        if is_offline:
            from whyrl.training.offline.lifecycle import continue_offline_run

            assert isinstance(new, OfflineSettings)
            return continue_offline_run(new, data, folder, callbacks=callback_list, progress=progress)
        setup = replace(make_setup(new), ray=ray)
        if new.actors:
            require_actors_apply(new, setup.algorithm)
        _require_resumable(setup, is_migrated=original_version(record) < FORMAT_VERSION)
        check_change_applies(new, changes, setup.env_spaces)

        # Bad input has been refused before this imports PyTorch.
        from whyrl.training.launch.lifecycle import continue_run

        return continue_run(setup, folder, callbacks=callback_list, progress=progress)


def _saved_settings(
    folder: RunFolder, record: Mapping[str, Any], moved_algorithm: object, *, allow_import: bool
) -> Settings:
    """Return the run's settings, with the new name of the user's algorithm if one is given."""
    overrides = {}
    if moved_algorithm is not None:
        overrides["algorithm"] = declare_algorithm(moved_algorithm)
        with reading(folder.run_json):
            names = {record["settings"]["algorithm"], overrides["algorithm"]}
            if len(names) > 1 and not all(map(user_code.is_code_name, names)):
                raise InputError("algorithm cannot change during a run, except to say where yours has moved.")
    return parse_saved_settings(record, folder.run_json, overrides=overrides, allow_import=allow_import)


def _read_checkpoint_summary(folder: RunFolder) -> _CheckpointSummary:
    if not (folder.checkpoint.exists() or folder.latest_policy.exists()):  # Its first save failed.
        return _CheckpointSummary()
    header = read_header(folder.checkpoint)
    with reading(folder.checkpoint):
        return _CheckpointSummary(int(header["steps"]), float(header["seconds"]), header["reached_goal"])


def _require_resumable(setup: RunSetup, *, is_migrated: bool) -> None:
    """Raise InputError if the environment, as it is now, cannot continue this run."""
    env_factory, num_envs = setup.env_factory, setup.settings.num_envs
    single_instance = env_factory.single_instance
    per_process = math.ceil(num_envs / (setup.settings.actors or 1))
    if single_instance and per_process > (max_num_envs(env_factory, setup.settings) or num_envs):
        env_factory.close()
        fix = f"Give --set workers={num_envs}, or start" if single_instance.can_be_remade else "Start"
        raise InputError(
            f"This run has {num_envs} environments, but a process can hold only one: "
            f"{single_instance.reason}. {fix} a new run from its weights with `whyrl train --from`."
        )
    if not is_migrated:
        env_factory.require_no_problems()
    for problem in env_factory.problems:  # A run that an earlier release began always resumes.
        notice(problem)


def _with_new_length(
    old: Settings, checkpoint: _CheckpointSummary, steps: int | None, minutes: float | None
) -> Settings:
    """Return the settings with a new total of `steps`, or `minutes` more to train, if either is given."""
    if steps is None and minutes is None:
        return old
    requested, steps_done = _replace(old, steps=steps, minutes=minutes), checkpoint.steps
    if requested.steps is not None and requested.steps <= steps_done - old.num_envs:
        raise InputError(
            f"The run has taken {steps_done:,} steps already, and --steps is its new total. "
            f"For {requested.steps:,} more, give --steps {steps_done + requested.steps}."
        )
    total_steps = requested.steps
    if total_steps is None and old.steps is not None and steps_done < old.steps:
        total_steps = old.steps
    total_minutes = None if requested.minutes is None else requested.minutes + checkpoint.seconds / 60
    new = _replace(old, steps=total_steps, minutes=total_minutes)
    if total_steps == old.steps or old.steps is None:
        return new

    # From the next rollout on, percentages in schedules refer to the new length. For the steps already
    # taken they are rewritten as step counts, so that run.json still reproduces the run.
    upcoming = old.at_step(old.next_rollout_end(steps_done))
    relative = {key: upcoming.to_dict()[key] for key in old.LIVE if is_relative(getattr(upcoming, key))}
    past_changes = [
        {"step": change.step, "settings": _in_steps(old.at_step(change.step), change.settings, old.steps)}
        for change in old.changes
    ]
    new = _replace(new, **_in_steps(old, old.LIVE, old.steps), changes=past_changes)
    return new.with_change(relative, after=steps_done) if relative else new


def _in_steps(settings: Settings, keys: Iterable[str], total_steps: int) -> dict[str, Any]:
    """Return the values of some settings, with the percentages in their schedules converted to steps."""
    absolute = {key: to_absolute_steps(getattr(settings, key), total_steps) for key in keys}
    data = _replace(settings, **absolute).to_dict()
    return {key: data[key] for key in absolute}


def _replace(settings: Settings, **values: Any) -> Settings:
    return validate(type(settings), settings.to_dict() | values)
