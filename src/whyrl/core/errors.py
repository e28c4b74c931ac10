"""What whyrl raises, and how it tells the user of lesser things."""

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
    """Work that had begun could not go on; the command line exits with status 1."""


def notice(message: str) -> None:
    """Python prints this on stderr unless the program has set up logging of its own."""
    logging.getLogger("whyrl").warning("Note: %s", message)


@contextlib.contextmanager
def deduplicate_notices() -> Iterator[None]:
    logger, said = logging.getLogger("whyrl"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        before = len(said)
        said.add(record.getMessage())
        return len(said) > before

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing when no known name is close."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:100].lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]}?" if close else ""


def short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def join_truncated(names: Iterable[str], *, limit: int = 30, separator: str = ", ") -> str:
    every = list(names)
    return separator.join(every[:limit] + ["..."] * (len(every) > limit))


def describe_exception(error: BaseException) -> str:
    """An exception from the user's code, with the place that raised it in lieu of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    inside = len(frames) > 1 and not frames[-1].filename.startswith("<")
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if inside else ""
    return f"{type(error).__name__}: {error}{place}"


def install_hint(extra: str) -> str:
    return f'Install whyrl\'s "{extra}" extra: pip install "whyrl[{extra}]"'


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{purpose} needs {module}. {install_hint(extra)}") from None
