"""Recognises other programs' command lines, and passes each to the module that rewrites it.

The rewriters import most of the library, so each is imported only when it is needed.
"""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from whyrl.compat.arguments import Arguments

_CAUSAL_TRAIN_COMMANDS = ("model-based", "model-free", "fitting")
_CAUSAL_EXPLAIN_COMMANDS = ("train-explain", "test-explain")
CAUSAL_COMMANDS = (*_CAUSAL_TRAIN_COMMANDS, *_CAUSAL_EXPLAIN_COMMANDS)
_KAESVE_FLAGS = ("--config", "--game", "--p1_config", "--p2_config")  # A config file may be one of kaesve's.
_KAESVE_PLAYERS = ("manual", "deterministic", "muzero", "alphazero")


def rewrite(command_line: Sequence[str]) -> list[str]:
    """Return a command line in whyrl's own terms. One that uses no other program's comes back unchanged."""
    if not command_line:
        return []
    command, *argv = command_line
    causal_command = command.replace("_", "-")
    if causal_command in _CAUSAL_TRAIN_COMMANDS:
        from whyrl.compat.causal_rl import train_commands

        return train_commands.rewrite(causal_command, argv)
    if causal_command in _CAUSAL_EXPLAIN_COMMANDS:
        from whyrl.compat.causal_rl import explain_commands

        return explain_commands.rewrite(causal_command, argv)
    if command not in ("train", "play", "experiment") or "-h" in argv or "--help" in argv:
        return list(command_line)
    try:
        arguments = Arguments(argv)
    except ValueError:  # The command's own parser will say what is wrong.
        return list(command_line)

    if command == "experiment":
        return _rewrite_experiment(arguments) or list(command_line)
    if command == "train" and arguments.positionals and arguments.positionals[0].lower() == "attention-dqn":
        from whyrl.compat.attention_rps import rewrite_train

        rewrite_train(arguments)
    elif _may_be_kaesve_command(arguments, argv):
        from whyrl.compat.kaesve import commands

        if command == "train":
            commands.rewrite_train(arguments)
        else:
            commands.rewrite_play(arguments)
    else:
        return list(command_line)
    return [command, *arguments.to_argv()]


def _may_be_kaesve_command(arguments: Arguments, argv: Sequence[str]) -> bool:
    players = [*arguments.values("--p1"), *arguments.values("--p2")]
    return (
        any(arguments.values(flag) for flag in _KAESVE_FLAGS)
        or any(token.startswith("--run_name") for token in argv)
        or any(player.lower() in _KAESVE_PLAYERS and not Path(player).exists() for player in players)
    )


def _rewrite_experiment(arguments: Arguments) -> list[str] | None:
    """Return the rewritten command, or None if its job file is not a JobConfig of kaesve/muzero."""
    from whyrl.config.files import read_user_config

    files = arguments.values("--config")
    data = read_user_config(Path(files[0])) if files else {}
    if not any(str(key).lower() == "experiment" for key in data):
        return None
    from whyrl.compat.kaesve.jobs import rewrite_experiment

    # This builds environments, whose output must not mix with the lines that --commands prints.
    with contextlib.redirect_stdout(sys.stderr):
        rewrite_experiment(arguments, data)
    return ["experiment", *arguments.to_argv()]
