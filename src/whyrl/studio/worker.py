"""A worker process, which calls the functions of `work` one after another and reports their progress."""

import contextlib
import io
import logging
import os
import signal
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

from whyrl.config import user_code
from whyrl.core.errors import InputError, RunError, describe_exception

PROGRESS, NOTICE, RESULT, ERROR, REFUSED, UNTRUSTED = range(6)


class _Lines(io.TextIOBase):
    """A text stream that sends each line to the server, as a message of one kind."""

    def __init__(self, connection: Connection, kind: int) -> None:
        self._connection, self._kind, self._pid = connection, kind, os.getpid()

    def write(self, text: str) -> int:
        if text.strip() and os.getpid() == self._pid:
            self._connection.send((self._kind, text.strip()))
        return len(text)


_progress: Any = None


def progress() -> Any:
    """Return what to give a function of the library as `progress`, so that the page shows it."""
    return _progress or False


def work(connection: Connection, preloads: bool) -> None:
    """Answer calls until the server closes the connection."""
    global _progress
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends its workers.
    os.environ["OMP_NUM_THREADS"] = "1"  # The other cores are for training.
    _progress = _Lines(connection, PROGRESS)
    logging.getLogger("whyrl").addHandler(logging.StreamHandler(_Lines(connection, NOTICE)))
    with contextlib.suppress(EOFError, OSError), user_code.temporary_import_paths():
        if preloads:
            resolve_name("whyrl.studio.work.explaining")
        while True:
            function, arguments, allowed, is_low_priority = connection.recv()
            if is_low_priority and hasattr(os, "nice"):
                os.nice(19)
            user_code.allow(*allowed)
            connection.send(_call(function, arguments))


def _call(function: str, arguments: tuple) -> tuple[int, Any]:
    try:
        return RESULT, resolve_name(f"whyrl.studio.work.{function}")(*arguments)
    except user_code.UntrustedCodeError as error:
        return UNTRUSTED, error.name
    except InputError as error:
        return REFUSED, str(error)
    except (RunError, OSError) as error:
        return ERROR, str(error)
    except Exception as error:
        logging.getLogger("whyrl_studio").exception("%s failed.", function)
        return ERROR, describe_exception(error)
