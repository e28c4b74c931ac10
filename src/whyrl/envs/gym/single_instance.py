"""Shares an environment of which a process can have only one instance between training and evaluation."""

import atexit
import contextlib
from collections.abc import Callable
from typing import Any

from whyrl.core.errors import InputError, notice


class SingleInstance:
    """Keeps the one instance open between its users. `user` is whoever began the episode in progress.

    `make` is None for an instance that belongs to the user's program, which is never closed. `reason`
    completes the sentence "The environment has only one instance, because ...".
    """

    def __init__(self, env: Any, make: Callable[[], Any] | None, *, reason: str) -> None:
        self._env, self._make, self._is_open, self.reason = env, make, env is not None, reason
        self.user: object = None
        atexit.register(self.close)

    @property
    def can_be_remade(self) -> bool:
        """Whether a worker process can make an instance of its own."""
        return self._make is not None

    def open(self) -> Any:
        """Return the environment, making it again if it has been closed."""
        if self._make and not self._is_open:
            try:
                self._env = self._make()
            except InputError:
                if self._env is None:
                    raise
                notice(
                    "The environment cannot be made again, so the one that was closed is used. "
                    "If that fails, give whyrl an instance, which it never closes."
                )
        self._is_open = True
        return self._env

    def close(self) -> None:
        """Close the environment, unless it belongs to the user's program."""
        if self._make and self._is_open:
            self._is_open, self.user = False, None
            with contextlib.suppress(Exception):
                self._env.close()
