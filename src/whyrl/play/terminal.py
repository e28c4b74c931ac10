"""Reading what a person types, and saying things back."""

import re
import sys
import unicodedata

import typer
from rich.console import Console

_PUNCTUATION = str.maketrans("", "", " \t,()")


class Quit(Exception):
    """The person has left, or the input has ended."""


class Terminal:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True, emoji=False)

    @property
    def is_interactive(self) -> bool:
        return self._console.is_terminal

    def print(self, text: str = "", *, style: str | None = None) -> None:
        self._console.print(text, markup=False, style=style)

    def print_markup(self, markup: str, *, padded: bool = True) -> None:
        self._console.print(f"\n{markup}\n" if padded else markup)

    def ask(self, prompt: str, *, allow_blank: bool = False) -> str:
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
        """One key with no Enter, which leaves no trace on the screen. A pipe gives a line."""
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
    """By its exact name; failing that, in any case and spacing, and as "4c" for "c4", if only one fits."""
    for same in (lambda name: name, _plain):
        fits = [action for action, name in names.items() if same(name) == same(text)]
        if len(fits) == 1:
            return fits[0]
    return None


def _plain(name: str) -> str:
    name = re.sub(r"^[xo]\(", "(", name.lower())  # OpenSpiel puts the mover's mark first: x(1,2)
    return re.sub(
        r"^(\d+)([a-z])$", r"\2\1", re.sub(r"(?<=\d)[\s,]+(?=\d)", ":", name).translate(_PUNCTUATION)
    )
