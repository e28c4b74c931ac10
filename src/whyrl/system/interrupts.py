"""Ctrl-C and the other stop signals as a flag that the loop reads between steps, where its state is whole."""

import signal
import threading
import time
from types import FrameType
from typing import Any

from whyrl.system.signals import stop_signals

_SAME_KEYSTROKE_SECONDS = 2.0  # Launchers often pass a signal on, so that one Ctrl-C arrives twice.


class InterruptFlag:
    """A second Ctrl-C gives up at once, which is the way out of an environment that hangs."""

    def __init__(self) -> None:
        self.pending = False
        self._first_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "InterruptFlag":
        if threading.current_thread() is threading.main_thread():
            self._previous = {n: signal.signal(n, self._handle) for n in stop_signals()}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self.pending:
            self.pending, self._first_at = True, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _SAME_KEYSTROKE_SECONDS:
            raise KeyboardInterrupt
