"""Text for a terminal or a pipe whose encoding may lack some of its characters."""

import codecs
import io
import os
import sys
from typing import Any, TextIO

ESCAPE = "whyrl.escape"  # an error handler for `str.encode`


def _escape(error: Any) -> tuple[str | bytes, int]:
    """Encode a file name's undecodable bytes as they were, and anything else as a backslash escape."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


codecs.register_error(ESCAPE, _escape)


def escape_on_standard_streams() -> None:
    """Make stdin, stdout and stderr escape what their encoding lacks, in place of raising an error."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=ESCAPE)


def restart_with_utf8_file_names() -> None:
    """Restart this command in UTF-8 mode if Python decodes file names as ASCII.

    An accent would otherwise arrive as undecodable bytes, which no JSON file, page or plot can hold.
    """
    if sys.getfilesystemencoding() == "ascii":
        os.environ.setdefault("PYTHONIOENCODING", "ascii")
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def escape_unencodable(text: str, stream: TextIO | None) -> str:
    """Return `text` with a backslash escape for each character that `stream` cannot take."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
