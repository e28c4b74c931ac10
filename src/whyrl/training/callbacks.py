"""The user's callbacks: functions that see each row of metrics, and can end the run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, short_repr

Callback = Callable[[dict[str, Any]], object]
"""Takes a row of metrics, as metrics.jsonl holds it, and returns True to end the run."""


class CallbackList:
    """Calls each callback with each row, and remembers whether one of them has asked to stop."""

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        if not isinstance(callbacks, Iterable):
            raise InputError(f"callbacks should be a list of functions, not {short_repr(callbacks)}.")
        self._callbacks = list(callbacks)
        for callback in self._callbacks:
            if not callable(callback):
                raise InputError(f"Each callback should be a function, not {short_repr(callback)}.")
        self.stop_requested = False

    def __iter__(self) -> Iterator[Callback]:
        return iter(self._callbacks)

    def __len__(self) -> int:
        return len(self._callbacks)

    def on_row(self, row: Mapping[str, Any]) -> None:
        """Give each callback its own copy of `row`."""
        for callback in self._callbacks:
            result = callback(deepcopy(dict(row)))
            # Other true values do not count, or `lambda row: file.write(...)` would end the run.
            if result is True or result is np.True_:
                self.stop_requested = True
