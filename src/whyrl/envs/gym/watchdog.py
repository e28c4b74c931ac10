"""Interrupts an environment that hangs in this process. Worker processes are timed by their parent."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import weakref
from typing import Any

from whyrl.core.errors import RunError

_TICK_SECONDS = 0.25
_TICKS_BEFORE_EXIT = 20
# SIGURG is ignored by default, and unlike an asynchronous exception it ends a sleep. Windows lacks it.
_SIGNAL: Any = getattr(signal, "SIGURG", None)

_timers: "weakref.WeakSet[CallTimer]" = weakref.WeakSet()
_lock = threading.RLock()  # The garbage collector may close a timer while it is held.
_thread: threading.Thread | None = None
_previous_handler: Any = None
_may_exit = False


class TimeoutInterrupt(BaseException):
    """Raised inside the call that hangs. It is no Exception, so that a retry loop cannot swallow it."""


class EnvTimeoutError(RunError):
    """The environment took longer than `env_timeout` over one call."""

    @staticmethod
    def after(seconds: float) -> "EnvTimeoutError":
        """Return the error for a call that took more than `seconds`."""
        return EnvTimeoutError(
            f"The environment timed out: it gave no answer in {seconds:g} s. "
            "If it is only slow, raise the setting env_timeout."
        )


class CallTimer:
    """Times the calls of one environment, and has a watchdog thread interrupt one that takes too long.

    Its owner sets `call` to a new object before each call, and to None after it.
    """

    def __init__(self, seconds: float) -> None:
        global _thread, _previous_handler
        self.seconds, self.thread = seconds, threading.current_thread()
        self.call: object = None
        self._counted_call: object = None
        self._ticks = 0
        with _lock:
            _timers.add(self)
            if _uses_signal(self.thread) and signal.getsignal(_SIGNAL) is not _raise_if_hung:
                _previous_handler = signal.signal(_SIGNAL, _raise_if_hung)
            if _thread is None or not _thread.is_alive():
                _thread = threading.Thread(target=_watch, name="whyrl watchdog", daemon=True)
                _thread.start()

    @property
    def overdue_ticks(self) -> float:
        """By how many watchdog ticks the current call has overrun; positive once it has timed out.

        Ticks are counted in place of seconds, so that time spent suspended does not count.
        """
        is_same_call = self.call is not None and self.call is self._counted_call
        return self._ticks - self.seconds / _TICK_SECONDS if is_same_call else 0

    def tick(self) -> None:
        """Count one tick of the watchdog for the current call."""
        call = self.call
        self._ticks = self._ticks + 1 if call is self._counted_call else 0
        self._counted_call = call

    def close(self) -> None:
        """Stop timing, and put the previous signal handler back if this was the last timer."""
        with _lock:
            _timers.discard(self)
            handler_is_installed = (
                _uses_signal(threading.current_thread()) and signal.getsignal(_SIGNAL) is _raise_if_hung
            )
            if handler_is_installed and not _timers:
                signal.signal(_SIGNAL, _previous_handler or signal.SIG_DFL)


def exit_if_stuck() -> None:
    """Let the watchdog end this process when native code ignores the time-out. Only the CLI calls this."""
    global _may_exit
    _may_exit = True


def _uses_signal(thread: threading.Thread) -> bool:
    return _SIGNAL is not None and thread is threading.main_thread()


def _raise_if_hung(*_: object) -> None:
    if any(timer.overdue_ticks > 0 and _uses_signal(timer.thread) for timer in list(_timers)):
        raise TimeoutInterrupt


def _watch() -> None:
    """Tick every timer until none is left. This is the watchdog thread."""
    global _thread
    while True:
        time.sleep(_TICK_SECONDS)
        with _lock:
            if not _timers:
                _thread = None
                return
            timers = list(_timers)
        while timers:  # A loop variable would keep the last one alive.
            _tick(timers.pop())


def _tick(timer: CallTimer) -> None:
    """Tick a timer, and interrupt its thread if its call is overdue."""
    timer.tick()
    if timer.overdue_ticks > _TICKS_BEFORE_EXIT and _may_exit:
        with contextlib.suppress(OSError):
            print(f"Error: {EnvTimeoutError.after(timer.seconds)}", file=sys.stderr, flush=True)
        os._exit(1)
    if timer.overdue_ticks > 0 and timer.thread.ident is not None:
        if _uses_signal(timer.thread):
            signal.pthread_kill(timer.thread.ident, _SIGNAL)
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(timer.thread.ident), ctypes.py_object(TimeoutInterrupt)
            )
