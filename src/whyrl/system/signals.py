"""The signals that ask whyrl to save and stop."""

import signal

# A closed terminal sends SIGHUP, and schedulers warn of a time limit with SIGUSR1. Windows has neither.
_POSIX_SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGUSR1")]


def stop_signals() -> list[signal.Signals]:
    """Return the signals that a training process and its workers handle, so that the run can be saved.

    SIGHUP and SIGUSR1 are left out if they are ignored, as under `nohup`.
    """
    not_ignored = [number for number in _POSIX_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *not_ignored]
