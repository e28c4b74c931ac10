"""`whyrl.resume`: a run goes on from its checkpoint, to its old end or a new one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from whyrl.catalog import declare_environment
from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.config.validation import check_change_applies, validate, validate_change
from whyrl.core.errors import InputError, notice
from whyrl.core.schedules import is_relative, to_absolute_steps
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.vector.vectorization import max_num_envs
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.runs.migrations import original_version
from whyrl.runs.tensor_files import read_header
from whyrl.training.result import Run
from whyrl.training.run_setup import RunSetup, make_setup

# These say where and how visibly a run goes on, not what it learns.
_OPERATIONAL = (
    *("workers", "env_timeout", "gpu", "threads", "checkpoint_seconds", "render", "debug", "lograte"),
    *("eval_every", "opponents", "kept_policies", "stop_at_return", "stop_below_return", "encoder"),
    "final_episodes",
)


def resume(
    run: str | os.PathLike[str],
    *,
    steps: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env: object = None,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Run:
    """Goes on from the last checkpoint, with the same result as if the run had never stopped.

    `steps` is the run's new total, and `minutes` how much longer it may take from now. `settings` may
    change live settings, and those that say how it runs (workers, gpu, debug and the like). Give `env`,
    or `encoder` in `settings`, only if that code has moved or has no importable name.
    """
    folder = RunFolder(Path(run))
    folder.require_run()
    with folder.locked():
        old, record = folder.read()
        done, seconds, reached_goal = _checkpoint_summary(folder)
        changed = dict(settings or {})
        if isinstance(changed.get("encoder"), str):
            changed["encoder"] = user_code.declare(changed["encoder"])
        operational = {key: changed.pop(key) for key in _OPERATIONAL if key in changed}
        if env is not None:
            operational["env"] = declare_environment(env)
        if record.get("status") == "finished":
            if steps is None and minutes is None:
                notice(
                    f"This run is finished, at {done:,} steps, so it is only scored again. "
                    "To extend it, give --steps or --minutes."
                )
            elif reached_goal:  # The goal would end the run again at once.
                operational.setdefault("stop_at_return", None)
        new = _replace(_with_new_end(old, done, seconds, steps, minutes), **operational)
        if changed:
            new = new.with_change(validate_change(new, changed), after=done)
        if allow_import:
            user_code.allow(new.env, new.encoder)
        setup = make_setup(new)
        _require_resumable(setup, is_migrated=original_version(record) < FORMAT_VERSION)
        check_change_applies(new, changed, setup.env_spaces)

        from whyrl.training.lifecycle import continue_run

        return continue_run(setup, folder, progress=progress)


def _checkpoint_summary(folder: RunFolder) -> tuple[int, float, bool]:
    """Return the steps and seconds so far, and whether the goal has been reached."""
    if not (folder.checkpoint.exists() or folder.latest_policy.exists()):  # Its first save failed.
        return 0, 0.0, False
    header = read_header(folder.checkpoint)
    with reading(folder.checkpoint):
        return int(header["steps"]), float(header["seconds"]), header["reached_goal"]


def _require_resumable(setup: RunSetup, *, is_migrated: bool) -> None:
    env_factory, num_envs = setup.env_factory, setup.settings.num_envs
    if env_factory.single_instance and num_envs > (max_num_envs(env_factory, setup.settings) or num_envs):
        env_factory.close()
        fix = (
            f"Give --set workers={num_envs}, or start"
            if env_factory.single_instance.can_be_remade
            else "Start"
        )
        raise InputError(
            f"This run has {num_envs} copies, but a process can hold only one: {env_factory.single_instance.reason}. "
            f"{fix} a new run from its weights with `whyrl train --from`."
        )
    if not is_migrated:
        env_factory.require_no_problems()
    for problem in env_factory.problems:  # A run that an earlier release began always resumes.
        notice(problem)


def _with_new_end(
    old: Settings, done: int, seconds: float, steps: int | None, minutes: float | None
) -> Settings:
    if steps is None and minutes is None:
        return old
    asked = _replace(old, steps=steps, minutes=minutes)
    if asked.steps is not None and asked.steps <= done - old.num_envs:
        raise InputError(
            f"The run has taken {done:,} steps already, and --steps is its new total. "
            f"For {asked.steps:,} more, give --steps {done + asked.steps}."
        )
    total = asked.steps or (old.steps if old.steps is not None and done < old.steps else None)
    new = _replace(old, steps=total, minutes=asked.minutes and asked.minutes + seconds / 60)
    if total == old.steps or old.steps is None:
        return new
    # Percentages will follow the new length. Writing the past down in steps keeps the record reproducible.
    coming = old.at_step(old.next_rollout_end(done))
    stretched = {key: coming.to_dict()[key] for key in old.LIVE if is_relative(getattr(coming, key))}
    changes = [
        {"step": change.step, "settings": _pinned(old.at_step(change.step), list(change.settings), old.steps)}
        for change in old.changes
    ]
    new = _replace(new, **_pinned(old, list(old.LIVE), old.steps), changes=changes)
    return new.with_change(stretched, after=done) if stretched else new


def _pinned(settings: Settings, keys: list[str], total: int) -> dict[str, Any]:
    data = _replace(
        settings, **{key: to_absolute_steps(getattr(settings, key), total) for key in keys}
    ).to_dict()
    return {key: data[key] for key in keys}


def _replace(settings: Settings, **values: Any) -> Settings:
    return validate(type(settings), settings.to_dict() | values)
