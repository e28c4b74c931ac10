"""A command line split into flags and positional arguments, so that it can be edited and joined again."""

import json
from collections.abc import Mapping, Sequence

from whyrl.config import train_flags

SWITCHES = (*train_flags.SWITCHES, "--dry-run", "--commands", "--accept-edit")
"""The flags of `train`, `play` and `experiment` that take no value."""
_STANDARD_SPELLINGS = train_flags.LONG_FORMS | {"--run_name": "--run-name"}
_CONFIG_SUFFIXES = (".json", ".json5", ".jsonc", ".toml", ".yaml", ".yml")

Flag = tuple[str, str | None]
"""A flag's standard spelling and its value, which is None for a switch."""


class Arguments:
    """The arguments of a command. As in kaesve/muzero, several files may follow one `-c`.

    Constructing one raises ValueError for a flag that lacks its value.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        self.positionals: list[str] = []
        self.flags: list[Flag] = []
        tokens = list(argv)
        follows_config = False
        while tokens:
            token = tokens.pop(0)
            if token == "--":
                self.positionals += tokens
                break
            if token.startswith("-"):
                name, value = _read_flag(token, tokens)
                self.flags.append((name, value))
                follows_config = name == "--config"
            elif follows_config and token.lower().endswith(_CONFIG_SUFFIXES):
                self.flags.append(("--config", token))
            else:
                self.positionals.append(token)
                follows_config = False

    def values(self, name: str) -> list[str]:
        """Return every value that was given for a flag."""
        return [value or "" for flag, value in self.flags if flag == name]

    def last(self, name: str) -> str | None:
        """Return the last value of a flag, or None if it was not given."""
        return next(reversed(self.values(name)), None)

    def pop(self, name: str) -> str | None:
        """Remove every occurrence of a flag, and return its last value."""
        value = self.last(name)
        self.flags = [flag for flag in self.flags if flag[0] != name]
        return value

    def add_default(self, name: str, value: object) -> None:
        """Add a flag before all others, so that a value that the user gave overrides it."""
        self.flags.insert(0, (name, str(value)))

    def add_default_assignments(self, name: str, values: Mapping[str, object]) -> None:
        """Add a flag such as `--set` once for each of `values`, as KEY=VALUE."""
        for key, value in values.items():
            self.add_default(name, f"{key}={json.dumps(value)}")

    def flag_tokens(self) -> list[str]:
        """Return the flags, each as one token such as `--steps=100`."""
        return [name if value is None else f"{name}={value}" for name, value in self.flags]

    def to_argv(self) -> list[str]:
        """Return the arguments as a list for the command-line parser."""
        return [*self.flag_tokens(), "--", *self.positionals]


def _read_flag(token: str, remaining: list[str]) -> Flag:
    """Return the flag that begins with `token`. If its value is not attached, take it from `remaining`."""
    if token in SWITCHES:
        return token, None
    if token.startswith("--"):
        name, equals_sign, value = token.partition("=")
        is_attached = bool(equals_sign)
    else:
        name, value = token[:2], token[2:]
        is_attached = bool(value)
    if not is_attached:
        if not remaining:
            raise ValueError(token)
        value = remaining.pop(0)
    return _STANDARD_SPELLINGS.get(name, name), value
