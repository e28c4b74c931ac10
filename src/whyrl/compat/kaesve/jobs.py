"""Translates a JobConfig file of kaesve/muzero into a whyrl job."""

import itertools
import json
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.compat.arguments import Arguments, Flag
from whyrl.compat.kaesve import commands, rendered
from whyrl.compat.kaesve.checkpoints import find_policy
from whyrl.compat.kaesve.games import BOARD_SIZE, parse_game
from whyrl.compat.kaesve.translation import Translation
from whyrl.compat.tables import Count, KeyTracker, Lower, Table, known_keys, parse_table
from whyrl.config import user_code
from whyrl.config.files import merge, nest_dotted_key, read_user_config
from whyrl.core.errors import InputError, deduplicate_notices, notice, short_repr
from whyrl.envs.factory import EnvFactory
from whyrl.experiments.planner import parse_axes
from whyrl.experiments.run_spec import format_labels

_MAX_COMBINATIONS = 2000
_PER_RUN_FLAGS = ("--gpu", "--debug", "--lograte", "--render")  # given to `experiment`, but meant for `train`


class _EnvironmentArgs(Table):
    n: Count = None  # the size of a board
    env_name: str | None = None


class _Environment(Table):
    name: Annotated[Literal["hex", "tictactoe", "othello", "gym", "atari", "imagegym"], Lower]
    console: str | None = None
    args: _EnvironmentArgs = _EnvironmentArgs()


class _BaseConfig(Table):
    name: str | None = None
    config: str  # the path of a ModelConfig


class _Ablations(Table):
    base: _BaseConfig
    content: dict[str, Any] = Field(default={})  # a list of values for each key of the ModelConfig to vary


class _BlindPlayerConfig(Table):
    file: str
    refresh_freq: Count = 1  # It sees the real observation every so many steps.


class _Player(Table):
    name: Annotated[
        Literal["alphazero", "muzero", "blind_muzero", "random", "deterministic", "manual"], Lower
    ]
    config: str | _BlindPlayerConfig | None = None


class JobConfig(Table):
    """The schema of a JobConfig file."""

    name: str = "job"
    experiment: Annotated[Literal["train_grid", "tourney", "checkpoint_tourney"], Lower]
    output_dir: str = ""
    environment: _Environment | None = None
    num_repeat: Count = None
    n_jobs: Count = None
    flags: str | None = None
    ablations: _Ablations | None = None
    num_trials: Count = None
    num_opponents: Count = None
    checkpoint_resolution: Count = None
    return_data: bool | None = None
    players: list[_Player] | None = None


@user_code.temporary_import_paths()
def rewrite_experiment(arguments: Arguments, data: dict[str, Any]) -> None:
    """Replace `--config` by the translation of `data`, the contents of the first file that it names."""
    source, *other_files = arguments.values("--config")
    if other_files:
        notice(f"Only the first JobConfig is read, as in kaesve/muzero: {source}.")
    unknown: list[str] = []
    config = parse_table(JobConfig, known_keys(JobConfig, data, unknown), source)
    tracker = KeyTracker({key: value for key, value in config if value is not None})
    per_run_flags = [(name, value) for name, value in arguments.flags if name in _PER_RUN_FLAGS]
    for name in (*_PER_RUN_FLAGS, "--config"):
        arguments.pop(name)
    with deduplicate_notices():
        if config.experiment == "train_grid":
            job = _translate_grid(config, per_run_flags, source)
            tracker.discard("ablations", "flags")
        else:
            job = _translate_tournament(config, source)
            tracker.discard("players", "num_trials", "num_opponents", "return_data")
    if config.experiment == "checkpoint_tourney":
        tracker.discard("checkpoint_resolution")
    tracker.discard("name", "experiment", "output_dir", "environment", "num_repeat", "n_jobs")
    tracker.ignore(f"it is no key of a {config.experiment.upper()}", *tracker.pending)
    tracker.report(source, unknown)
    arguments.add_default("--out", Path("out", config.output_dir, arguments.pop("--run-name") or config.name))
    arguments.add_default("--translated", json.dumps(job | {"jobs": config.n_jobs}))


def _translate_grid(config: JobConfig, per_run_flags: Sequence[Flag], source: str) -> dict[str, Any]:
    """Return a job with a variant for each combination of the ablations."""
    if config.ablations is None:
        raise InputError(f"In {source}, ablations is missing, which a TRAIN_GRID needs.")
    base_file = config.ablations.base.config
    base = _read_model_config(base_file, source)
    axes = parse_axes(config.ablations.content)
    value_lists = [values for values in axes.values() if isinstance(values, list)]
    if len(value_lists) < len(axes) or math.prod(map(len, value_lists)) > _MAX_COMBINATIONS:
        raise InputError(
            f"In {source}, content should be lists, with {_MAX_COMBINATIONS:,} combinations at most."
        )
    short_keys = [key.rpartition(".")[2] for key in axes]
    label_keys = short_keys if len(set(short_keys)) == len(short_keys) else list(axes)
    variants = {}
    for number, values in enumerate(itertools.product(*value_lists)):
        labels = dict(zip(label_keys, values, strict=True))
        model_config = base
        for key, value in zip(axes, values, strict=True):
            model_config = merge(model_config, nest_dotted_key(key, value))
        train = _train_arguments(config, per_run_flags, source)
        try:
            commands.rewrite_train(train, [(base_file, model_config)])
        except InputError as error:
            raise InputError(f"{format_labels(labels)}: {error}" if labels else str(error)) from None
        train.pop("--out")  # The job gives each run its folder.
        train.pop("--run-name")
        variants[f"config{number}"] = {
            "env": train.positionals[-1],
            "flags": train.flag_tokens(),
            "labels": labels,
        }
    return {"seeds": config.num_repeat or 1, "variants": variants}


def _train_arguments(config: JobConfig, per_run_flags: Sequence[Flag], source: str) -> Arguments:
    """Return the arguments with which kaesve/muzero would train each run of a grid."""
    try:
        arguments = Arguments(shlex.split(config.flags or ""))
    except ValueError:
        raise InputError(f"In {source}, flags has an open quote, or a flag with no value.") from None
    arguments.flags += per_run_flags
    if not arguments.values("--game") and config.environment:
        env, env_args = _translate_environment(config.environment, source)
        arguments.positionals.append(env)
        arguments.add_default_assignments("--env-arg", env_args)
    return arguments


def _translate_tournament(config: JobConfig, source: str) -> dict[str, Any]:
    """Return a job with a `tournament` table."""
    if config.environment is None or not config.players:
        raise InputError(f"In {source}, a tournament needs both environment and players.")
    env, env_args = _translate_environment(config.environment, source)
    env_factory = find_environment(declare_environment(env), env_args)
    with_checkpoints = config.experiment == "checkpoint_tourney"
    players, iteration_steps = [], []
    for player in config.players:
        if player.name in commands.BASELINE_PLAYERS:
            players.append(commands.BASELINE_PLAYERS[player.name])
        else:
            name, steps = _translate_trained_player(player, env_factory, env_args, source, with_checkpoints)
            players.append(name)
            iteration_steps.append(steps)
    tournament = {
        "env": env,
        "env_args": env_args,
        "players": players,
        "games": (config.num_trials or 10) * (config.num_repeat or 1) * env_factory.num_players,
        "opponents": config.num_opponents,
        "keep_games": bool(config.return_data),
        "checkpoints": with_checkpoints,
        "checkpoint_steps": (config.checkpoint_resolution or 1) * min(iteration_steps, default=1),
    }
    return {"tournament": tournament}


def _translate_trained_player(
    player: _Player, env_factory: EnvFactory, env_args: dict[str, Any], source: str, with_checkpoints: bool
) -> tuple[str, int]:
    """Return whyrl's name for a trained player, and the steps in one iteration of its training."""
    if player.name == "blind_muzero" and isinstance(player.config, _BlindPlayerConfig):
        file, prefix = player.config.file, f"blind:{player.config.refresh_freq}:"
    elif player.name != "blind_muzero" and isinstance(player.config, str):
        file, prefix = player.config, ""
    else:
        form = (
            '{"file": PATH, "refresh_freq": N}' if player.name == "blind_muzero" else "a ModelConfig's path"
        )
        raise InputError(f"In {source}, the config of {player.name.upper()} should be {form}.")
    algorithm = player.name.removeprefix("blind_")
    config, _ = commands.merge_model_configs([(file, _read_model_config(file, source))], algorithm=algorithm)
    policy = find_policy(config, file, env_factory.name, env_args)
    run = policy.parent.parent
    agent = run if with_checkpoints and (run / "run.json").exists() else policy
    return f"{prefix}{agent}", Translation(config, env_factory).iteration_steps


def _translate_environment(environment: _Environment, source: str) -> tuple[str, dict[str, Any]]:
    """Return whyrl's name for a JobConfig's environment, and its constructor arguments."""
    if environment.name not in ("gym", "atari", "imagegym"):
        return environment.name, {"boardsize": environment.args.n or BOARD_SIZE}
    env_name = environment.args.env_name
    if not env_name:
        raise InputError(f"In {source}, the environment {environment.name.upper()} needs args.env_name.")
    if environment.name == "atari":
        return f"atari:{env_name.partition('NoFrameskip')[0]}", {}
    env = parse_game(f"gym_{env_name}").env
    return (env, {}) if environment.name == "gym" else (rendered.NAME, {"env_name": env})


def _read_model_config(file: str, source: str) -> dict[str, Any]:
    if not Path(file).exists():
        raise InputError(
            f"{source} names {short_repr(file)}, which does not exist. Paths are relative to {Path.cwd()}."
        )
    return read_user_config(Path(file))
