"""A command line as flags and words, to be changed and put together again."""

from collections.abc import Sequence

SWITCHES = (
    "--debug",
    "--render",
    "--json",
    "--allow-import",
    "--resume",
    "--dry-run",
    "--commands",
    "--accept-edit",
)
_LONG_FORMS = {"-c": "--config", "-s": "--boardsize", "--run_name": "--run-name"}
_CONFIG_ENDINGS = (".json", ".json5", ".jsonc", ".toml", ".yaml", ".yml")


class Arguments:
    """Several files may follow one `-c`. Raises ValueError for a flag that lacks its value."""

    def __init__(self, given: Sequence[str]) -> None:
        self.positionals: list[str] = []
        self.flags: list[tuple[str, str | None]] = []
        waiting, after_config = list(given), False
        while waiting:
            token = waiting.pop(0)
            if token == "--":
                self.positionals, waiting = self.positionals + waiting, []
            elif after_config and not token.startswith("-") and token.lower().endswith(_CONFIG_ENDINGS):
                self.flags.append(("--config", token))
                continue
            elif not token.startswith("-"):
                self.positionals.append(token)
            elif token in SWITCHES:
                self.flags.append((token, None))
            else:
                name, attached, value = (
                    token.partition("=") if token[:2] == "--" else (token[:2], token[2:], token[2:])
                )
                if not attached and not waiting:
                    raise ValueError(token)
                self.flags.append((_LONG_FORMS.get(name, name), value if attached else waiting.pop(0)))
            after_config = token.startswith("-") and token != "--" and self.flags[-1][0] == "--config"

    def values(self, name: str) -> list[str]:
        return [value or "" for flag, value in self.flags if flag == name]

    def last(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def pop(self, name: str) -> str | None:
        value, self.flags = self.last(name), [flag for flag in self.flags if flag[0] != name]
        return value

    def add_default(self, name: str, value: object) -> None:
        """It comes first, so that what the user gave wins."""
        self.flags.insert(0, (name, str(value)))

    def to_argv(self) -> list[str]:
        flags = [name if value is None else f"{name}={value}" for name, value in self.flags]
        return [*flags, "--", *self.positionals]
