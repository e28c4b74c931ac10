"""`whyrl.train`: a new run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from whyrl.config.files import check_limits, merge
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, short_repr
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.runs.files import reading, require_writable
from whyrl.runs.folder import RunFolder, require_plain_name, unused_name
from whyrl.runs.migrations import migrate_settings, original_version
from whyrl.training import resume as resuming
from whyrl.training.result import Run
from whyrl.training.run_setup import MACHINE_SETTINGS, RunSetup, merge_user_settings, resolve_setup

_DEFAULTS_THAT_MOVED = ("buffer_size", "image_layout", "num_envs", "rollout_steps")  # since format 1

PathLike = str | os.PathLike[str]


def train(
    algorithm: str | None = None,
    env: object = None,
    *,
    settings: Settings | Mapping[str, Any] | None = None,
    config: PathLike | Sequence[PathLike] = (),
    env_args: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    stop_at_return: float | None = None,
    start_from: PathLike | None = None,
    out: PathLike | None = None,
    run_name: str | None = None,
    resume: bool = False,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Run:
    """Trains an agent in the folder `out` (by default runs/<name>), which must not hold a run already.
    With `resume` it may hold this very run, which then goes on, or is found finished.

    `env` is a built-in name, a Gymnasium id, "file.py:Class", an instance, or whatever makes one.
    Later layers win: defaults, the environment's preset, the `config` files in order, `settings`, and the
    other arguments. `progress` is shown on stderr, on the stream given, or not at all.

    Raises `InputError` for bad input, `RunError` if training fails, and `Interrupted`, after saving, on
    Ctrl-C or SIGTERM.
    """
    arguments = {
        "algorithm": algorithm,
        "env": env,
        "env_args": env_args and dict(env_args),
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
        "stop_at_return": stop_at_return,
        "start_from": start_from and os.fspath(start_from),
    }
    given = merge(_as_layer(settings, algorithm), {k: v for k, v in arguments.items() if v is not None})
    files = [config] if isinstance(config, str | os.PathLike) else config
    chosen = merge_user_settings([Path(file) for file in files], given, allow_import=allow_import)
    if run_name is not None:
        require_plain_name(run_name)
    folder = RunFolder(
        Path(out)
        if out is not None
        else Path("runs", run_name or unused_name(chosen["algorithm"], chosen["env"]))
    )
    is_begun = resume and folder.run_json.exists()
    if not is_begun:
        folder.require_unused()
        require_writable(folder.path, is_folder=True)
    setup = resolve_setup(chosen, resuming=is_begun)
    if is_begun and (run := _go_on(folder, setup, chosen, progress)):
        return run

    from whyrl.training.lifecycle import start_run  # Bad input has been refused before torch is imported.

    return start_run(setup, folder, name=run_name or folder.path.resolve().name, progress=progress)


def _go_on(
    folder: RunFolder, setup: RunSetup, chosen: Mapping[str, Any], progress: bool | TextIO
) -> Run | None:
    """None if it was killed before its first checkpoint, and has to begin again."""
    (saved, record), settings = folder.read(), setup.settings
    old, new = saved.to_dict(), settings.to_dict()
    ignored = {*MACHINE_SETTINGS, "changes"}
    if (version := original_version(record)) < FORMAT_VERSION:
        ignored |= set(_DEFAULTS_THAT_MOVED) - set(chosen)
        new = migrate_settings(new, version)
    for key in new:
        if key not in ignored and old.get(key) != new[key]:
            raise InputError(
                f"{folder} holds another run, whose {key} is {short_repr(old.get(key))} and not "
                f"{short_repr(new[key])}. Choose another --out."
            )
    same = same_behaviour(record.get("fingerprint"), setup.fingerprint)
    if same is False:
        raise InputError(
            f"{folder} holds a run in an earlier version of this environment, which behaved differently. "
            f"Choose another --out, or go on from its weights with: whyrl resume {folder}"
        )
    if record.get("status") == "finished" and (same or not folder.checkpoint.exists()):
        with reading(folder.run_json):
            steps, seconds, score, exact = (
                record[key] for key in ("steps", "train_seconds", "mean_return", "exact")
            )
            interval = record.get("interval") and tuple(record["interval"])
            episodes = record.get("episodes", saved.eval_episodes)
            return Run(
                folder.path,
                "finished",
                steps,
                seconds,
                score,
                exact,
                interval,
                episodes,
                record.get("cut_episodes", 0),
            )
    if folder.checkpoint.exists():
        return resuming.resume(folder.path, settings={"gpu": settings.gpu}, progress=progress)
    if folder.latest_policy.exists():
        raise InputError(f"{folder} has lost its checkpoint, so it cannot go on. Remove it to begin again.")
    with folder.locked():
        folder.discard()
    return None


def _as_layer(settings: Settings | Mapping[str, Any] | None, algorithm: str | None) -> dict[str, Any]:
    if isinstance(settings, Settings):
        if algorithm is not None and str(algorithm).lower() != settings.algorithm:
            raise InputError(f"{type(settings).__name__} are for {settings.algorithm}, not for {algorithm}.")
        return settings.model_dump(mode="json", exclude_unset=True) | {"algorithm": settings.algorithm}
    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"settings should be a dict, or an object such as PPOSettings, not {short_repr(settings)}."
        )
    try:
        check_limits(layer := dict(settings or {}))
    except ValueError as error:
        raise InputError(f"Cannot use the settings: {error}.") from None
    return layer
