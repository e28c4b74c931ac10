"""The exceptions that whyrl raises, its warnings, and helpers for writing their messages."""

import contextlib
import difflib
import importlib
import logging
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message gives the cause and the fix; the command line exits with status 2."""


class RunError(RuntimeError):
    """A failure of work that had already begun. The command line exits with status 1."""


def notice(message: str) -> None:
    """Log a warning for the user. It goes to stderr unless the program has configured logging."""
    logging.getLogger("whyrl").warning("Note: %s", message)


@contextlib.contextmanager
def deduplicate_notices() -> Iterator[None]:
    """Log each distinct notice only once inside the block."""
    logger, seen = logging.getLogger("whyrl"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        if record.getMessage() in seen:
            return False
        seen.add(record.getMessage())
        return True

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the known name closest to `name`, or "" if none is close."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:100].lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[matches[0]]}?" if matches else ""


def short_repr(value: object) -> str:
    """Return `repr(value)`, truncated to 80 characters."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def join_truncated(names: Iterable[str], *, limit: int = 30, separator: str = ", ") -> str:
    """Return the first `limit` names joined, followed by "..." if there are more."""
    items = list(names)
    return separator.join([*items[:limit], "..."] if len(items) > limit else items)


def describe_exception(error: BaseException) -> str:
    """Return an exception of the user's code as one line, with the file and line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    description = f"{type(error).__name__}: {error}"
    if len(frames) > 1 and not frames[-1].filename.startswith("<"):  # The first frame is whyrl's own.
        description += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return description


def install_hint(extra: str) -> str:
    """Return the instruction for installing one of whyrl's optional extras."""
    return f'Install whyrl\'s "{extra}" extra: pip install "whyrl[{extra}]"'


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an InputError that says what needs it and how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{purpose} needs {module}. {install_hint(extra)}") from None
