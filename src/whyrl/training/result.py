"""What training hands back."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal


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
    """Whether its weights are known to be those of a run that never stopped. Never so on a GPU."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `mean_return`. None if the episodes were too few, or too slow to play enough."""
    episodes: int = 0
    """How many `mean_return` is the mean of."""
    cut_episodes: int = 0
    """How many of those had not ended when whyrl cut them off."""

    def as_data(self) -> dict[str, Any]:
        """Return all but the path, as run.json holds it."""
        return {key: value for key, value in asdict(self).items() if key != "path"}

    def __fspath__(self) -> str:
        return str(self.path)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended training. `run` has been saved, and can be resumed."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run
