"""Flags of `whyrl train` as the settings that they stand for, and the other way round."""

import argparse
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from whyrl.config.files import merge, parse_assignments, read_user_config
from whyrl.core.errors import InputError
from whyrl.system import shell

_VALUED = ("steps", "minutes", "stop_at_return", "gpu", "lograte", "preset")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"In the job's flags: {message}. A job itself gives each run its seed and folder.")


def parse_train_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    if not flags:
        return {}
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in _VALUED:
        parser.add_argument(f"--{name.replace('_', '-')}")
    for names in (("--config", "-c"), ("--set",), ("--env-arg",)):
        parser.add_argument(*names, action="append")
    for name in ("--debug", "--render"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--boardsize", "-s")
    parser.add_argument("--from", dest="start_from")
    try:
        words = shlex.split(flags) if isinstance(flags, str) else flags
    except ValueError as error:
        raise InputError(f"In the job's flags: {str(error).lower()}.") from None
    given, settings = vars(parser.parse_args(words)), dict[str, Any]()
    for file in given.pop("config", ()):
        settings = merge(settings, read_user_config(Path(file)))
    assignments = [*given.pop("set", ()), *(f"env_args.{pair}" for pair in given.pop("env_arg", ()))]
    assignments += [f"env_args.boardsize={given.pop('boardsize')}"] if "boardsize" in given else []
    assignments += [f"{name}={given.pop(name)}" for name in _VALUED if name in given]
    return merge(settings, parse_assignments(assignments)) | given


def train_command(settings: Mapping[str, Any], out: Path, *, allow_import: bool) -> str:
    """Return the command that trains the run, goes on with it, or finds it finished."""
    rest = {key: value for key, value in settings.items() if key not in ("algorithm", "env", "seed")}
    env = [settings["env"]] if "env" in settings else []
    words = ["whyrl", "train", settings["algorithm"], *env, f"--seed={settings['seed']}"]
    words += [f"--set={key}={json.dumps(value, separators=(', ', ': '))}" for key, value in rest.items()]
    return shell.join([*words, f"--out={out}", "--resume", *(["--allow-import"] if allow_import else [])])
