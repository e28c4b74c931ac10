"""Reading what a person types in the terminal, and printing to it."""

import re
import sys
import unicodedata

import typer
from rich.console import Console

_PUNCTUATION = str.maketrans("", "", " \t,()")


class Quit(Exception):
    """The person has left, or the input has ended."""


class Terminal:
    """Standard input and output, for games and interactive explanations."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True, emoji=False)

    @property
    def is_interactive(self) -> bool:
        """Whether the output goes to a terminal, and not to a pipe or a file."""
        return self._console.is_terminal

    def print(self, text: str = "", *, style: str | None = None) -> None:
        """Print plain text, in which brackets have no meaning."""
        self._console.print(text, markup=False, style=style)

    def print_markup(self, markup: str, *, padded: bool = True) -> None:
        """Print text with Rich markup, between blank lines if `padded`."""
        self._console.print(f"\n{markup}\n" if padded else markup)

    def ask(self, prompt: str, *, allow_blank: bool = False) -> str:
        """Return the next line that the person types. Raise Quit on "quit" or at the end of the input."""
        while True:
            self._console.print(prompt, markup=False, end="")
            try:
                line = sys.stdin.readline()
            except UnicodeDecodeError:
                line = ""
            if not line or not sys.stdin.isatty():
                self.print(line.strip()[:80])  # A pipe does not echo.
            text = unicodedata.normalize("NFKC", line).replace("\ufeff", "").strip()
            if not line or text.lower() in ("quit", "exit", "q"):
                raise Quit
            if text or allow_blank:
                return text

    def ask_key(self, prompt: str) -> str:
        """Return one key press without waiting for Enter, and erase the prompt. From a pipe, read a line."""
        if not (sys.stdin.isatty() and self.is_interactive):
            return self.ask(prompt)
        self._console.print(prompt, markup=False, end="")
        try:
            key = typer.getchar()
        except (EOFError, KeyboardInterrupt):
            raise Quit from None
        finally:
            print("\r" + " " * len(prompt), end="\r", flush=True)
        if key.lower() in ("", "q", "\x1b"):
            raise Quit
        return key


def parse_move(text: str, names: dict[int, str]) -> int | None:
    """Return the one action in `names` that `text` names, or None.

    An exact name wins. Otherwise case, spaces and punctuation are ignored, and "4c" may stand for "c4".
    """
    matches = [action for action, name in names.items() if name == text]
    if len(matches) != 1:
        matches = [action for action, name in names.items() if _normalize(name) == _normalize(text)]
    return matches[0] if len(matches) == 1 else None


def _normalize(name: str) -> str:
    name = re.sub(r"^[xo]\(", "(", name.lower())  # OpenSpiel puts the mover's mark first: x(1,2)
    name = re.sub(r"(?<=\d)[\s,]+(?=\d)", ":", name)  # "1,10" must stay different from "11,0"
    return re.sub(r"^(\d+)([a-z])$", r"\2\1", name.translate(_PUNCTUATION))
