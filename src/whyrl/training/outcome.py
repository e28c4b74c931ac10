"""What training hands back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Run:
    """What `whyrl.train` and `whyrl.resume` return. It can stand wherever the run's path can."""

    path: Path
    status: Literal["finished", "interrupted"]
    steps: int
    train_seconds: float
    """Over the whole run, without start-up and evaluation."""
    mean_return: float | None
    """Of the policy that `whyrl.load` gives, on fresh episodes. None if training was interrupted."""
    exact: bool
    """False if some resume could not bring the environments back, and began new episodes."""

    def __fspath__(self) -> str:
        return str(self.path)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended training. `run` has been saved, and can be resumed."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run
