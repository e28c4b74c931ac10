"""The flags of `whyrl train`, declared once for the command, for a job's `flags` key and for `compat`.

`whyrl --help` imports this module, so it imports pydantic and the config parsers only on use.
"""

import argparse
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from whyrl.core.errors import InputError
from whyrl.system import shell


class Flag(NamedTuple):
    """One command-line option."""

    key: str  # the name of its parsed value
    spellings: tuple[str, ...]  # the long form, then any short form
    help: str
    metavar: str | None = None  # None for a switch, which takes no value
    type: type = str  # A setting's value stays text here, and is read as the value of --set is.
    repeatable: bool = False
    is_setting: bool = False  # It is short for --set KEY=VALUE.
    in_jobs: bool = True  # It may appear in a job's `flags`.


ENV_ARG = Flag(
    "env_arg", ("--env-arg",), "An argument of the environment's constructor.", "KEY=VALUE", repeatable=True
)
BOARD_SIZE = Flag("boardsize", ("--boardsize", "-s"), "Short for --env-arg boardsize=N.", "N", int)
ALLOW_IMPORT = Flag(
    "allow_import",
    ("--allow-import",),
    "Import the code that a saved run refers to, even if you have never used it.",
    in_jobs=False,
)
SUCCESS = Flag(
    "success",
    ("--success",),
    'What counts as success at the last step, as "NAME > VALUE". NAME is a key of info or a variable of the '
    "observation.  [default: is_success, if info has it]",
    "CONDITION",
)
RAY = Flag(
    "ray",
    ("--ray",),
    "The Ray cluster of the run's actors: HOST:PORT, auto or local.  [default: local]",
    "ADDRESS",
    in_jobs=False,
)
JSON = Flag("as_json", ("--json",), "Print one JSON object; progress goes to stderr.", in_jobs=False)
DATA = Flag("data", ("--data",), "A log: CSV, Parquet, Excel, NPZ, Minari or a folder.", "LOG", in_jobs=False)
LOG_FLAGS = {
    key: Flag(key, (f"--{key}",), text, metavar)
    for key, metavar, text in (
        ("actions", "A,B", "The log's columns that hold the action."),
        ("reward", "COLUMN", "The log's column that holds the reward."),
        ("cost", "COLUMN", "The log's column whose negative is the reward."),
        ("time", "COLUMN", "The log's column that orders its rows."),
        ("columns", "A,B", "The log's columns that hold the state.  [default: all others]"),
        ("ignore", "A,B", "Columns of the log to leave out."),
        ("lags", "N", "The longest delay to look for, in rows.  [default: 20]"),
    )
}
# These settings are text even if they look like a number or a list.
TEXT_SETTINGS = ("start_from", "demonstrations", "success", "limit_cost", "data", *LOG_FLAGS)

TRAIN_FLAGS = (
    Flag(
        "config",
        ("--config", "-c"),
        "Settings in JSON, TOML or YAML, or a run.json. Later files override earlier ones.",
        "FILE",
        repeatable=True,
    ),
    Flag(
        "assignments", ("--set",), "One setting; `whyrl list ALGO` shows them.", "KEY=VALUE", repeatable=True
    ),
    Flag("preset", ("--preset",), "A named preset, in place of the environment's.", "NAME", is_setting=True),
    ENV_ARG,
    BOARD_SIZE,
    DATA,
    *LOG_FLAGS.values(),
    Flag(
        "steps",
        ("--steps",),
        "Environment steps, such as 50000 or 1e6. On a log, gradient steps.",
        "N",
        is_setting=True,
    ),
    Flag(
        "minutes",
        ("--minutes",),
        "Time limit. Without --steps, schedules follow the elapsed time.",
        "M",
        is_setting=True,
    ),
    Flag(
        "stop_at_return",
        ("--stop-at-return",),
        "Stop at the first evaluation whose mean return reaches R.",
        "R",
        is_setting=True,
    ),
    SUCCESS,
    Flag(
        "limit_cost",
        ("--limit-cost",),
        "For ppo and sac: keep an episode's sum of info[KEY] within BUDGET, on average.",
        "KEY=BUDGET",
        repeatable=True,  # so that a second one is refused, and does not silently replace the first
    ),
    Flag(
        "seed",
        ("--seed",),
        "The same seed gives the same run.  [default: 0]",
        "S",
        is_setting=True,
        in_jobs=False,
    ),
    Flag(
        "demonstrations",
        ("--demonstrations",),
        "For sac, ppo and dqn: start by imitating this file.py:function, run, policy or log.",
        "PLAYER|LOG",
    ),
    Flag("start_from", ("--from",), "Start from the weights of this run or policy.", "AGENT"),
    Flag("out", ("--out",), "The run folder.  [default: runs/NAME]", "DIR", in_jobs=False),
    Flag(
        "run_name",
        ("--run-name",),
        "The run's name.  [default: algorithm, environment and time]",
        "NAME",
        in_jobs=False,
    ),
    Flag("gpu", ("--gpu",), "Index of the CUDA device.  [default: -1, the CPU]", "N", is_setting=True),
    RAY,
    Flag(
        "actors",
        ("--actors",),
        "For dqn, sac, alphazero and muzero: collect experience on N actors of Ray.",
        "N",
        is_setting=True,
        in_jobs=False,
    ),
    Flag("debug", ("--debug",), "Also log each loss term, and histograms.", is_setting=True),
    Flag(
        "lograte", ("--lograte",), "Gradient steps between debug logs.  [default: 100]", "N", is_setting=True
    ),
    Flag(
        "render",
        ("--render",),
        "Show an episode after each evaluation, or record it if there is no display.",
        is_setting=True,
    ),
    Flag(
        "resume",
        ("--resume",),
        "If --out already holds this run, continue it, or report it if it has finished.",
        in_jobs=False,
    ),
    ALLOW_IMPORT,
    JSON,
)
SWITCHES = tuple(flag.spellings[0] for flag in TRAIN_FLAGS if flag.metavar is None)
LONG_FORMS = {short: flag.spellings[0] for flag in TRAIN_FLAGS for short in flag.spellings[1:]}


def parse_env_args(assignments: Sequence[str] | None, boardsize: int | None) -> dict[str, Any]:
    """Return the constructor arguments that --env-arg and --boardsize give."""
    from whyrl.config.files import parse_assignments

    env_args = parse_assignments(assignments or ())
    return env_args if boardsize is None else env_args | {"boardsize": boardsize}


def settings_from_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that parsed flags give, apart from config files. Other flags override --set.

    `values` maps each flag's key to its value: None, or False for a switch, if it was not given.
    """
    from whyrl.config.files import merge, parse_assignments

    assignments = list(values["assignments"] or ())
    for flag in TRAIN_FLAGS:
        value = values.get(flag.key)
        if flag.is_setting and value not in (None, False):
            assignments.append(f"{flag.key}={value}")
    settings = parse_assignments(assignments)
    for key in TEXT_SETTINGS:
        if values.get(key) not in (None, [], ()):
            settings[key] = values[key]
    env_args = parse_env_args(values["env_arg"], values["boardsize"])
    return merge(settings, {"env_args": env_args}) if env_args else settings


def parse_train_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """Return the settings that a job's `flags` stand for, including those in any config files."""
    from whyrl.config.files import merge, read_user_config

    if not flags:
        return {}
    try:
        words = shlex.split(flags) if isinstance(flags, str) else flags
    except ValueError as error:
        raise InputError(f"In the job's flags: {str(error).lower()}.") from None
    values = vars(_job_flags_parser().parse_args(words))
    settings: dict[str, Any] = {}
    for file in values["config"] or ():
        settings = merge(settings, read_user_config(Path(file)))
    return merge(settings, settings_from_flags(values))


def train_command(settings: Mapping[str, Any], out: Path | None = None, *, allow_import: bool = False) -> str:
    """Return the shell command that trains a run. With `out`, it resumes the run there if that has begun."""
    # A run that inherits its algorithm names none, and then a positional environment could be read as one.
    positional = [key for key in ("algorithm", "env") if key in settings] if "algorithm" in settings else []
    words = ["whyrl", "train", *(settings[key] for key in positional), f"--seed={settings['seed']}"]
    for key, value in settings.items():
        if key not in (*positional, "seed"):
            words.append(f"--set={key}={json.dumps(value, separators=(',', ':'))}")
    if out is not None:
        words += [f"--out={out}", "--resume"]
    if allow_import:
        words.append("--allow-import")
    return shell.join(words)


class _JobFlagsParser(argparse.ArgumentParser):
    """A parser that raises InputError where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"In the job's flags: {message}. A job itself gives each run its seed and folder.")


def _job_flags_parser() -> _JobFlagsParser:
    parser = _JobFlagsParser(add_help=False, allow_abbrev=False)
    for flag in TRAIN_FLAGS:
        if not flag.in_jobs:
            continue
        if flag.metavar is None:
            parser.add_argument(*flag.spellings, dest=flag.key, action="store_true")
        else:
            action = "append" if flag.repeatable else "store"
            parser.add_argument(*flag.spellings, dest=flag.key, action=action, type=flag.type)
    return parser
