"""Ctrl-C and the other stop signals, and a flag that they set so that a loop can stop at a safe point."""

import signal
import threading
import time
from types import FrameType
from typing import Any

_DUPLICATE_SIGNAL_SECONDS = 2.0  # Launchers often forward a signal, so that one Ctrl-C arrives twice.
# A closed terminal sends SIGHUP, and schedulers warn of a time limit with SIGUSR1. Windows has neither.
_POSIX_SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGUSR1")]


def stop_signals() -> list[signal.Signals]:
    """Return the signals that a training process and its workers handle, so that the run can be saved.

    SIGHUP and SIGUSR1 are left out if they are ignored, as under `nohup`.
    """
    not_ignored = [number for number in _POSIX_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *not_ignored]


class InterruptFlag:
    """A context in which a stop signal sets `pending`, and does not raise.

    A second Ctrl-C raises KeyboardInterrupt at once, which is the way out of an environment that hangs.
    """

    def __init__(self) -> None:
        self.pending = False
        self._first_signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> "InterruptFlag":
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {
                number: signal.signal(number, self._handle) for number in stop_signals()
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if not self.pending:
            self.pending, self._first_signal_time = True, now
        elif number == signal.SIGINT and now - self._first_signal_time > _DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt
