"""Other programs' command lines as ours. One with nothing of theirs comes back untouched."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from whyrl.compat.arguments import Arguments

CAUSAL_COMMANDS = ("model-based", "model-free", "fitting", "train-explain", "test-explain")
_THEIR_FLAGS = ("--game", "--p1_config", "--p2_config")
_THEIR_PLAYERS = ("manual", "deterministic", "muzero", "alphazero")


def rewrite(command_line: Sequence[str]) -> list[str]:
    """The rewriters import the library, so they are imported only when they are needed."""
    if command_line and (command := command_line[0].replace("_", "-")) in CAUSAL_COMMANDS:
        from whyrl.compat.causal_rl import explain_commands
        from whyrl.compat.causal_rl import train_commands as learning

        return (explain_commands if command.endswith("explain") else learning).rewrite(
            command, command_line[1:]
        )
    if (
        not command_line
        or command_line[0] not in ("train", "play", "experiment")
        or {"-h", "--help"} & set(command_line)
    ):
        return list(command_line)
    try:
        arguments = Arguments(command_line[1:])
    except ValueError:  # The parser says what is wrong.
        return list(command_line)
    if command_line[0] == "experiment":
        return _rewrite_experiment(arguments) or list(command_line)
    if command_line[0] == "train" and "attention-dqn" in map(str.lower, arguments.positionals[:1]):
        from whyrl.compat.attention_rps import rewrite_train

        rewrite_train(arguments)
        return ["train", *arguments.to_argv()]
    players = [
        name for seat in ("--p1", "--p2") for name in arguments.values(seat) if not Path(name).exists()
    ]
    if not (
        any(arguments.values(flag) for flag in ("--config", *_THEIR_FLAGS))
        or any(token.startswith("--run_name") for token in command_line)
        or any(name.lower() in _THEIR_PLAYERS for name in players)
    ):
        return list(command_line)

    from whyrl.compat.kaesve import commands

    (commands.rewrite_train if command_line[0] == "train" else commands.rewrite_play)(arguments)
    return [command_line[0], *arguments.to_argv()]


def _rewrite_experiment(arguments: Arguments) -> list[str] | None:
    from whyrl.config.files import read_user_config

    files = arguments.values("--config")
    data = read_user_config(Path(files[0])) if files else {}
    if "experiment" not in map(str.lower, map(str, data)):
        return None
    from whyrl.compat.kaesve.jobs import rewrite_experiment

    with contextlib.redirect_stdout(sys.stderr):  # It builds environments, and --commands owns stdout.
        rewrite_experiment(arguments, data)
    return ["experiment", *arguments.to_argv()]
