"""Their JobConfig files as our jobs."""

import itertools
import json
import math
import shlex
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.catalog import declare_environment, find_environment
from whyrl.compat.arguments import Arguments
from whyrl.compat.kaesve import commands, rendered
from whyrl.compat.kaesve.checkpoints import saved_policy
from whyrl.compat.kaesve.games import BOARD_SIZE, parse_game
from whyrl.compat.kaesve.translation import Translation
from whyrl.compat.tables import Count, KeyTracker, Lower, Table, known_keys, parse_table
from whyrl.config.files import merge, nest_dotted_key, read_user_config
from whyrl.core.errors import InputError, deduplicate_notices, notice, short_repr
from whyrl.experiments.planner import format_labels, parse_axes

_MOST_COMBINATIONS = 2000
_FOR_EACH_RUN = ("--gpu", "--debug", "--lograte", "--render")
_FIXED_PLAYERS = {"random": "random", "deterministic": "first", "manual": "human"}


class _EnvironmentArgs(Table):
    n: Count = None
    env_name: str | None = None


class _Environment(Table):
    name: Annotated[Literal["hex", "tictactoe", "othello", "gym", "atari", "imagegym"], Lower]
    console: str | None = None
    args: _EnvironmentArgs = _EnvironmentArgs()


class _Base(Table):
    name: str | None = None
    config: str


class _Ablations(Table):
    base: _Base
    content: dict[str, Any] = Field(default={})


class _Blind(Table):
    file: str
    refresh_freq: Count = 1


class _Player(Table):
    name: Annotated[
        Literal["alphazero", "muzero", "blind_muzero", "random", "deterministic", "manual"], Lower
    ]
    config: str | _Blind | None = None


class JobConfig(Table):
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


def rewrite_experiment(arguments: Arguments, data: dict[str, Any]) -> None:
    """`data` is what the first file holds."""
    files = arguments.values("--config")
    if len(files) > 1:
        notice(f"Only the first JobConfig is read, as in kaesve/muzero: {files[0]}.")
    unknown: list[str] = []
    job = parse_table(JobConfig, known_keys(JobConfig, data, unknown), files[0])
    ledger = KeyTracker({key: value for key, value in job if value is not None})
    own = [(name, value) for name, value in arguments.flags if name in _FOR_EACH_RUN]
    arguments.flags = [flag for flag in arguments.flags if flag[0] not in (*_FOR_EACH_RUN, "--config")]
    with deduplicate_notices():
        is_grid = job.experiment == "train_grid"
        ours = _grid(job, ledger, own, files[0]) if is_grid else _tournament(job, ledger, files[0])
    for key in ("name", "experiment", "output_dir", "environment", "num_repeat", "n_jobs"):
        ledger.pending.pop(key, None)
    ledger.ignore(f"it is no key of a {job.experiment.upper()}", *list(ledger.pending))
    ledger.report(files[0], unknown)
    arguments.add_default("--out", Path("out", job.output_dir, arguments.pop("--run-name") or job.name))
    arguments.add_default("--translated", json.dumps(ours | {"jobs": job.n_jobs}))


def _grid(
    job: JobConfig, ledger: KeyTracker, own: list[tuple[str, str | None]], source: str
) -> dict[str, Any]:
    if job.ablations is None:
        raise InputError(f"In {source}, ablations is missing, which a TRAIN_GRID needs.")
    for key in ("ablations", "flags"):
        ledger.pending.pop(key, None)
    base, axes = _model_config(job.ablations.base.config, source), parse_axes(job.ablations.content)
    lists = [values for values in axes.values() if isinstance(values, list)]
    if len(lists) < len(axes) or math.prod(map(len, lists)) > _MOST_COMBINATIONS:
        raise InputError(
            f"In {source}, content should be lists, with {_MOST_COMBINATIONS:,} combinations at most."
        )
    short = [name.rpartition(".")[2] for name in axes]
    variants = {}
    for number, values in enumerate(itertools.product(*lists)):
        labels = dict(zip(short if len(set(short)) == len(short) else axes, values, strict=True))
        changes = map(nest_dotted_key, axes, values)
        try:
            run = Arguments(shlex.split(job.flags or ""))
        except ValueError:
            raise InputError(f"In {source}, flags has an open quote, or a flag with no value.") from None
        run.flags += own
        if not run.values("--game") and job.environment:
            env, env_args = _environment(job.environment, source)
            run.positionals.append(env)
            run.flags[:0] = [("--env-arg", f"{key}={json.dumps(value)}") for key, value in env_args.items()]
        try:
            commands.rewrite_train(run, [(job.ablations.base.config, reduce(merge, changes, base))])
        except InputError as error:
            raise InputError(f"{format_labels(labels)}: {error}" if labels else str(error)) from None
        for placing in ("--out", "--run-name"):
            run.pop(placing)
        flags = [name if value is None else f"{name}={value}" for name, value in run.flags]
        variants[f"config{number}"] = {"env": run.positionals[-1], "flags": flags, "labels": labels}
    return {"seeds": job.num_repeat or 1, "variants": variants}


def _tournament(job: JobConfig, ledger: KeyTracker, source: str) -> dict[str, Any]:
    if job.environment is None or not job.players:
        raise InputError(f"In {source}, a tournament needs both environment and players.")
    env, env_args = _environment(job.environment, source)
    env_factory, by_checkpoint = (
        find_environment(declare_environment(env), env_args),
        job.experiment != "tourney",
    )
    players, loops = [], []
    for player in job.players:
        if player.name in _FIXED_PLAYERS:
            players.append(_FIXED_PLAYERS[player.name])
            continue
        if player.config is None or (player.name == "blind_muzero") != isinstance(player.config, _Blind):
            form = (
                '{"file": PATH, "refresh_freq": N}'
                if player.name == "blind_muzero"
                else "a ModelConfig's path"
            )
            raise InputError(f"In {source}, the config of {player.name.upper()} should be {form}.")
        file = player.config if isinstance(player.config, str) else player.config.file
        config, _ = commands.merged(
            [(file, _model_config(file, source))], algorithm=player.name.removeprefix("blind_")
        )
        policy = saved_policy(config, file, env_factory.name, env_args)
        blind = "" if isinstance(player.config, str) else f"blind:{player.config.refresh_freq}:"
        is_in_a_run = by_checkpoint and (policy.parent.parent / "run.json").exists()
        players.append(f"{blind}{policy.parent.parent if is_in_a_run else policy}")
        loops.append(Translation(config, env_factory).loop_steps)
    for key in (
        "players",
        "num_trials",
        "num_opponents",
        "return_data",
        *["checkpoint_resolution"] * by_checkpoint,
    ):
        ledger.pending.pop(key, None)
    games = (job.num_trials or 10) * (job.num_repeat or 1) * env_factory.num_players
    tournament = {"env": env, "env_args": env_args, "players": players, "games": games}
    tournament |= {
        "opponents": job.num_opponents,
        "keep_games": bool(job.return_data),
        "checkpoints": by_checkpoint,
    }
    return {
        "tournament": tournament
        | {"checkpoint_steps": (job.checkpoint_resolution or 1) * min(loops, default=1)}
    }


def _environment(given: _Environment, source: str) -> tuple[str, dict[str, Any]]:
    if given.name not in ("gym", "atari", "imagegym"):
        return given.name, {"boardsize": given.args.n or BOARD_SIZE}
    if not given.args.env_name:
        raise InputError(f"In {source}, the environment {given.name.upper()} needs args.env_name.")
    if given.name == "atari":
        return f"atari:{given.args.env_name.partition('NoFrameskip')[0]}", {}
    env = parse_game(f"gym_{given.args.env_name}").env
    return (env, {}) if given.name == "gym" else (rendered.NAME, {"env_name": env})


def _model_config(file: str, source: str) -> dict[str, Any]:
    if not Path(file).exists():
        raise InputError(
            f"{source} names {short_repr(file)}, which does not exist. Paths count from {Path.cwd()}."
        )
    return read_user_config(Path(file))
