"""Read the examples in the manual, and refresh the output that they show.

    python scripts/manual.py [PAGE...]

A page's examples run in order in one empty folder, with a copy of examples/ in it. A fenced block is one of:

- `console`: commands that begin with "$ ", each followed by its output. This script runs them and rewrites
  the output, except where that is just "...". They must not depend on an `sh` block.
- `sh`: commands whose output is not shown. They may take long, so only the tests run them, cut short.
- `python`: code that shares one namespace with the page's other Python blocks. This script runs it only if a
  `console` block follows at once, and the tests always do.
- `py`: an excerpt of source code, which is not run.
- `toml`, whose first line is a comment with a file name: a file that is written for later commands.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_ELIDED = "...\n"
_MAX_OUTPUT_LINES = 40


@dataclass(frozen=True)
class Block:
    """A fenced block of a page."""

    language: str
    text: str

    @property
    def file_name(self) -> str | None:
        """The name of the file that this block shows, if it shows one."""
        match = re.match(r"# (\S+\.(?:toml|py))\n", self.text)
        return match[1] if match and self.language in ("toml", "python") else None

    @property
    def commands(self) -> list[str]:
        """The shell commands in this block."""
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.MULTILINE)
        return self.text.splitlines() if self.language == "sh" else []


def read_blocks(page: Path) -> list[Block]:
    """Return the fenced blocks of a page, in order."""
    return [Block(*match.groups()) for match in _FENCE.finditer(page.read_text())]


def whyrl_arguments(command: str) -> list[str] | None:
    """Return the arguments of a `whyrl` command without any redirection, or None if it is not to be run."""
    words = shlex.split(command, comments=True)
    while re.match(r"[A-Z_]+=", words[0]):
        words.pop(0)
    if words[0] != "whyrl" or words[1] == "studio":  # That would serve until Ctrl-C.
        return None
    return words[1 : words.index(">")] if ">" in words else words[1:]


@contextlib.contextmanager
def _scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        yield


def _without_progress(output: str) -> str:
    """Return a command's output without its progress lines, and with only its first and last evaluation."""
    output = re.sub(r"^ *\d+%  .*\n", "", output, flags=re.MULTILINE)
    evaluation = r" +evaluation at .*\n"
    return re.sub(f"({evaluation})(?:{evaluation})+({evaluation})", r"\1      ...\n\2", output)


def _run(command: str, folder: Path) -> str:
    """Return what a command prints on stdout, without this machine's paths."""
    if command.startswith("cd "):
        os.chdir(command.removeprefix("cd "))
        return ""
    result = subprocess.run(
        command, shell=True, check=True, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    lines = _without_progress(result.stdout.replace(f"{folder}{os.sep}", "")).splitlines()
    if len(lines) > _MAX_OUTPUT_LINES:
        half = _MAX_OUTPUT_LINES // 2
        lines = [*lines[:half], "...", *lines[-half:]]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def refresh(page: Path) -> None:
    """Run a page's examples at full size, and write their output into its `console` blocks."""
    namespace: dict[str, object] = {}

    def refreshed(match: re.Match[str]) -> str:
        block = Block(*match.groups())
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        is_needed_later = match.string[match.end() :].lstrip().startswith("```console")
        if block.language == "python" and is_needed_later:
            exec(block.text, namespace)
        if block.language != "console":
            return match[0]
        text = ""
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
            output = _run(command, folder)
            text += f"$ {command}\n{_ELIDED if shown == _ELIDED else output}"
        return f"```console\n{text}```"

    with _scratch_folder():
        folder = Path.cwd()
        page.write_text(_FENCE.sub(refreshed, page.read_text()))


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(path)
