"""The signals that ask whyrl to save and stop."""

import signal

# A closed terminal sends SIGHUP, and schedulers warn of a time limit with SIGUSR1. Windows has neither.
_WHERE_FATAL = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGUSR1")]


def stop_signals() -> list[signal.Signals]:
    """Return the signals for which a process that has work to save, or serves one that has, sets a handler.

    SIGHUP and SIGUSR1 are left out if they are ignored, as under `nohup`.
    """
    heeded = [number for number in _WHERE_FATAL if signal.getsignal(number) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *heeded]
