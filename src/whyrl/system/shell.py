"""Quoting for the commands that whyrl prints: for a POSIX shell, or on Windows for the Command Prompt."""

import re
import shlex
import sys
from collections.abc import Iterable

from whyrl.core.errors import InputError, short_repr
from whyrl.system.terminal import ESCAPE, escape_unencodable


def quote(word: str) -> str:
    """Return `word` as it must be typed in this system's shell, always on one line."""
    return _quote_for_windows(word) if sys.platform == "win32" else _quote_for_posix(word)


def join(words: Iterable[str]) -> str:
    """Return the command line that gives a program exactly these words."""
    return " ".join(map(quote, words))


def _quote_for_posix(word: str) -> str:
    if word.isprintable() and escape_unencodable(word, sys.stdout) == word:
        return shlex.quote(word)
    # dash lacks $'...', so printf spells out the bytes.
    body = word.rstrip("\n")
    data = body.encode(sys.getfilesystemencoding(), ESCAPE)
    escaped = re.sub(rb"^-|[^\w ./:=,-]", lambda byte: b"\\%03o" % byte[0][0], data).decode()
    # $(...) drops line breaks at its end. The third character of a shell's IFS is one.
    newlines = "${IFS#??}" * (len(word) - len(body))
    return f"\"$(printf '{escaped}'){newlines}\""


def _quote_for_windows(word: str) -> str:
    """Quote by the C runtime's rules. Unlike `subprocess.list2cmdline`, also hide & | < > ^ % from cmd."""
    if re.search(r"[\x00-\x1f]", word):
        raise InputError(
            f"A Windows command cannot hold {short_repr(word)}. Leave out its control characters."
        )
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    # cmd expands %NAME% even between quotes. It takes \" for a closing quote too, but not "".
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' for part in parts)
