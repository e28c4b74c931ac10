"""`whyrl.train`, which starts a new run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.algorithms import AUTO, declare_algorithm, find_algorithm
from whyrl.config import user_code
from whyrl.config.files import check_limits, merge
from whyrl.config.log_settings import DATA_FRAME, declare_log, is_data_frame, names_log
from whyrl.config.settings import Settings
from whyrl.config.validation import validate
from whyrl.core.errors import InputError, notice, short_repr
from whyrl.core.version import FORMAT_VERSION
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.runs.files import reading, require_writable
from whyrl.runs.folder import RunFolder, require_plain_name, unused_name
from whyrl.runs.format_1_names import CHANGED_DEFAULTS
from whyrl.runs.migrations import migrate_settings, original_version
from whyrl.training.auto.attempts import train_auto
from whyrl.training.callbacks import Callback, CallbackList
from whyrl.training.cluster.actor_settings import default_actors, names_with_actors
from whyrl.training.demonstrations import with_logged_demonstration
from whyrl.training.launch.code_digests import edited_code
from whyrl.training.launch.resume import resume as resume_run
from whyrl.training.result import Run
from whyrl.training.run_setup import MACHINE_SETTINGS, RunSetup, resolve_setup
from whyrl.training.user_settings import merge_user_settings
from whyrl.viz.progress import ProgressDisplay

PathLike = str | os.PathLike[str]


@user_code.temporary_import_paths()
def train(
    algorithm: str | Algorithm | None = None,
    env: object = None,
    *,
    data: Any = None,
    settings: Settings | Mapping[str, Any] | None = None,
    config: PathLike | Sequence[PathLike] = (),
    env_args: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    stop_at_return: float | None = None,
    success: str | None = None,
    limit_cost: str | Mapping[str, float] | None = None,
    demonstrations: Any = None,
    start_from: PathLike | None = None,
    out: PathLike | None = None,
    run_name: str | None = None,
    resume: bool = False,
    ray: str | None = None,
    actors: int | None = None,
    callbacks: Iterable[Callback] = (),
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Run:
    """Train an agent, and return the finished `Run`.

    Settings come in layers, of which later ones win: the defaults, the environment's preset, the `config`
    files in order, `settings`, and the other arguments.

    Args:
        algorithm: A built-in name such as "ppo", or your own: an `Algorithm`, or its name as "file.py:NAME"
            or "module:NAME". The default, "auto", chooses one by probing the environment.
        env: A built-in name, a Gymnasium id, "file.py:Class", an environment, or a class or function that
            makes one.
        data: A log to learn from, with "bc", "iql", "causal-ppo" or "auto": a file, a folder or a DataFrame.
            `settings` gives the roles of its columns, such as `actions`. An `env` then only scores.
        settings: Hyperparameters and other settings, as a dict or as an object such as `PPOSettings`.
        config: A file of settings, or several.
        env_args: Arguments of the environment's constructor.
        steps: Ends training after this many environment steps.
        minutes: Ends training after this many minutes.
        seed: Seeds the weights, the exploration and the episodes.
        stop_at_return: Ends training at the first evaluation that reaches this mean return.
        success: What counts as success at the last step of an episode, as "NAME > VALUE". NAME is a key of
            `info` or a variable of the observation. The default is `info["is_success"]`, if there is one.
        limit_cost: For PPO and SAC, "KEY=BUDGET" or {KEY: BUDGET}: a limit on the mean, over episodes, of an
            episode's sum of `info[KEY]`.
        demonstrations: For SAC, PPO and DQN, a controller that learning starts from: a function from an
            observation to an action, its name as "file.py:function", a run, or a policy file. Or its log.
        start_from: A run or a policy file to take the initial weights from.
        out: The folder to write the run to, by default runs/<run_name>. It must not hold a run already.
        run_name: The run's name. The default is made from the algorithm, the environment and the time.
        resume: Lets `out` hold a run with the same settings, which is continued, or returned if finished.
        ray: The Ray cluster that the `actors` run on: "HOST:PORT", "auto", or by default "local".
        actors: For DQN, SAC, AlphaZero and MuZero, the number of processes that collect the experience.
        callbacks: Functions that are called with each row of metrics, as a dict. If one returns True, the
            run ends there, and is saved and scored as usual.
        allow_import: Whether to import the code that `start_from`, or a run given as `config`, names.
        progress: A stream to show progress on, True for stderr, or False for none.

    Raises:
        InputError: If the input is bad.
        RunError: If training fails.
        Interrupted: On Ctrl-C or SIGTERM, after the run has been saved.
    """
    callback_list = CallbackList(callbacks)
    algorithm_name = None if algorithm is None else declare_algorithm(algorithm)
    arguments = {
        "algorithm": algorithm_name,
        "env": env,
        "data": None if data is None else declare_log(data),
        "env_args": env_args and dict(env_args),
        "steps": steps,
        "minutes": minutes,
        "seed": seed,
        "actors": actors,
        "stop_at_return": stop_at_return,
        "success": success,
        "limit_cost": limit_cost,
        "demonstrations": DATA_FRAME if is_data_frame(demonstrations) else demonstrations,
        "start_from": start_from and os.fspath(start_from),
    }
    arguments = {key: value for key, value in arguments.items() if value is not None}
    config_files = [config] if isinstance(config, str | os.PathLike) else config
    user_settings = merge_user_settings(
        [Path(file) for file in config_files],
        merge(_settings_as_dict(settings, algorithm_name), arguments),
        allow_import=allow_import,
        is_auto=not config_files,
    )
    if ray is not None and user_settings.get("actors") is None:
        user_settings["actors"] = default_actors(ray)
    if user_settings.get("actors") and (user_settings.get("data") or user_settings["algorithm"] == AUTO):
        raise InputError(f"Actors collect experience in an environment, for {names_with_actors()}. Name one.")
    if run_name is not None:
        require_plain_name(run_name)
    source = user_settings["env"] if (log := user_settings.get("data")) is None else Path(log).stem
    if out is None:
        out = Path("runs", run_name or unused_name(user_settings["algorithm"], source))
    folder = RunFolder(Path(out))
    run_exists = resume and folder.run_json.exists()
    if not run_exists:
        folder.require_unused()
        require_writable(folder.path, is_folder=True)
    name = run_name or folder.path.resolve().name
    if log is not None:
        return _train_from_log(
            user_settings, data if log == DATA_FRAME else None, folder, name, callback_list, progress
        )

    def start(setup: RunSetup, more_callbacks: Sequence[Callback] = ()) -> Run:
        from whyrl.training.launch.lifecycle import start_run  # Bad input is refused before PyTorch loads.

        all_callbacks = CallbackList([*callback_list, *more_callbacks])
        setup = with_logged_demonstration(
            setup, demonstrations, is_whole="demonstration_steps" not in user_settings
        )
        return start_run(
            replace(setup, ray=ray), folder, name=name, callbacks=all_callbacks, progress=progress
        )

    if user_settings["algorithm"] == AUTO:
        if not run_exists:
            return train_auto(user_settings, folder, start, ProgressDisplay.on(progress))
        # The run has the choices that were made for it, and what was left of the budget.
        own = {
            key: value for key, value in user_settings.items() if key not in ("algorithm", "steps", "minutes")
        }
        user_settings = merge(folder.read()[0].to_dict(), own)
    chosen = _chosen_settings(folder) if run_exists else None
    setup = resolve_setup(user_settings, resuming=run_exists, chosen=chosen)
    if run_exists and (
        run := _resume_existing(folder, replace(setup, ray=ray), user_settings, callback_list, progress)
    ):
        return run
    return start(setup)


def _train_from_log(
    user_settings: Mapping[str, Any],
    data: object,
    folder: RunFolder,
    name: str,
    callbacks: CallbackList,
    progress: bool | TextIO,
) -> Run:
    """Train from the settings' log, or from the DataFrame `data`. A run in the folder is resumed."""
    from whyrl.training.offline.launch import train_from_log  # pandas and PyTorch are slow to import

    if not folder.run_json.exists():
        return train_from_log(user_settings, data, folder, name=name, callbacks=callbacks, progress=progress)
    saved, _ = folder.read()
    is_auto = user_settings["algorithm"] == AUTO
    chosen_by_auto = ("algorithm", "minutes") if is_auto else ()
    own = {key: value for key, value in user_settings.items() if key not in chosen_by_auto}
    if not is_auto and user_settings["algorithm"] != saved.algorithm:
        raise InputError(f"{folder} holds a {saved.algorithm_label} run. Choose another --out.")
    _require_same_settings(folder, validate(type(saved), merge(saved.to_dict(), own)), own)
    return resume_run(folder.path, data=data, callbacks=callbacks, progress=progress)


def _chosen_settings(folder: RunFolder) -> dict[str, Any]:
    """Return the settings of the run in `folder` that were chosen by probing its environment."""
    record = folder.read_record()
    with reading(folder.run_json):
        return {
            key: record["settings"][key] for choice in record.get("choices", ()) for key in choice["settings"]
        }


def _resume_existing(
    folder: RunFolder,
    setup: RunSetup,
    user_settings: Mapping[str, Any],
    callbacks: CallbackList,
    progress: bool | TextIO,
) -> Run | None:
    """Continue the run in `folder`, or return it if it is finished.

    If it was killed before its first checkpoint, clear the folder and return None.
    """
    _require_same_settings(folder, setup.settings, user_settings)
    record = folder.read_record()
    is_same_env = same_behaviour(record.get("fingerprint"), setup.fingerprint)  # None if it cannot be told
    if is_same_env is False:
        raise InputError(
            f"{folder} holds a run in an earlier version of this environment, which behaved differently. "
            f"Choose another --out, or continue from its weights with: whyrl resume {folder}"
        )
    if record.get("status") == "finished" and (is_same_env or not folder.checkpoint.exists()):
        with reading(folder.run_json):
            for key in edited_code(record, setup.settings):
                notice(f"The source of the {key} has been edited since {folder} was trained with it.")
            return Run.from_record(folder.path, {"episodes": setup.settings.eval_episodes} | record)
    if folder.checkpoint.exists():
        return resume_run(
            folder.path,
            settings={"gpu": setup.settings.gpu},
            ray=setup.ray,
            callbacks=callbacks,
            progress=progress,
        )
    if folder.latest_policy.exists():
        raise InputError(
            f"{folder} has lost its checkpoint, so it cannot continue. Remove it to begin again."
        )
    with folder.locked():
        folder.discard()
    return None


def _require_same_settings(folder: RunFolder, settings: Settings, user_settings: Mapping[str, Any]) -> None:
    """Raise InputError if the run in `folder` differs from `settings` in anything that affects learning."""
    saved, record = folder.read()
    old, new = saved.to_dict(), settings.to_dict()
    ignored = {*MACHINE_SETTINGS, "changes"}
    if names_log(new.get("demonstrations")):
        ignored |= {"demonstration_steps"} - set(user_settings)  # That was the length of the log.
    if (version := original_version(record)) < FORMAT_VERSION:
        ignored |= CHANGED_DEFAULTS - user_settings.keys()
        given_args = {
            *old["env_args"],
            *user_settings.get("env_args", {}),
        }  # A preset may have gained others.
        new["env_args"] = {key: value for key, value in new["env_args"].items() if key in given_args}
        new = migrate_settings(new, version)
    for key in sorted(new, key=lambda key: key != "algorithm"):  # Another algorithm is reported first.
        if key not in ignored and old.get(key) != new[key]:
            raise InputError(
                f"{folder} holds another run, whose {key} is {short_repr(old.get(key))} and not "
                f"{short_repr(new[key])}. Choose another --out."
            )


def _settings_as_dict(settings: Settings | Mapping[str, Any] | None, algorithm: str | None) -> dict[str, Any]:
    """Return the `settings` argument as a dict. Of a settings object, only the fields that were set count."""
    if isinstance(settings, Settings):
        owner = settings.algorithm or algorithm  # The settings of a user's algorithm do not name it.
        class_name = type(settings).__name__
        if algorithm is not None and algorithm != owner:
            raise InputError(f"{class_name} are for {owner}, not for {algorithm}.")
        if owner is None or not isinstance(settings, find_algorithm(owner).settings):
            raise InputError(f"Give the algorithm that {class_name} are for as the first argument.")
        return settings.model_dump(mode="json", exclude_unset=True) | {"algorithm": owner}
    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"settings should be a dict, or an object such as PPOSettings, not {short_repr(settings)}."
        )
    data = dict(settings or {})
    try:
        check_limits(data)
    except ValueError as error:
        raise InputError(f"Cannot use the settings: {error}.") from None
    return data
