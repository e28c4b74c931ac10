"""The result of training, and the exception that carries it when training is interrupted."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Run:
    """The result of `whyrl.train` or `whyrl.resume`. It can be passed wherever the run's path can.

    Attributes:
        path: The run folder.
        status: "finished", or "interrupted" if a signal stopped training.
        steps: The environment steps taken, over the whole run.
        train_seconds: The time spent training, over the whole run, without start-up and evaluation.
        mean_return: The mean return on fresh episodes of the policy that `whyrl.load` opens. None if
            training was interrupted, or if it learned from a log and had no environment.
        exact: Whether the weights are known to equal those of a run that never stopped. False on a GPU.
        interval: The 95% confidence interval of `mean_return`. None if too few episodes were played.
        episodes: The number of episodes that `mean_return` is the mean of.
        cut_episodes: How many of those episodes whyrl cut off before they had ended.
        standard_error: The standard error of `mean_return`. None with only one independent score.
        terminated_rate: The fraction of those episodes that terminated. The others reached a time limit.
        mean_length: Their mean number of steps.
        success_rate: The fraction of them that were a success. None if success is not defined.
        mean_cost: Their mean cost, if the run has `limit_cost`.
        keeps_limit: Whether that cost is at most 10% over the budget. None if the run has no limit.
        baselines: For a single agent, the mean returns of `random` actions, of the `zero` action and of the
            best `constant` action, each None if it was not measured, and their `details`.
        remarks: Sentences on whether the task was done, such as that the policy is no better than a constant.
        demonstration_steps: The steps that a controller played before training, which `steps` leaves out.
        demonstration_return: The controller's mean return, if it finished an episode without noise.
        estimate: For a run on a log, the verdict on its policy, as `whyrl eval --data --json` prints it.
    """

    path: Path
    status: Literal["finished", "interrupted"]
    steps: int
    train_seconds: float
    mean_return: float | None
    exact: bool
    interval: tuple[float, float] | None = None
    episodes: int = 0
    cut_episodes: int = 0
    standard_error: float | None = None
    terminated_rate: float | None = None
    mean_length: float | None = None
    success_rate: float | None = None
    mean_cost: float | None = None
    keeps_limit: bool | None = None
    baselines: dict[str, Any] | None = field(default=None, hash=False)
    remarks: tuple[str, ...] = ()
    demonstration_steps: int | None = None
    demonstration_return: float | None = None
    estimate: dict[str, Any] | None = field(default=None, hash=False)

    @classmethod
    def from_record(cls, path: Path, record: Mapping[str, Any]) -> "Run":
        """Return the result that the run.json of a finished run records."""
        values = {each.name: record[each.name] for each in fields(cls) if each.name in record}
        values["interval"] = record.get("interval") and tuple(record["interval"])
        values["path"], values["remarks"] = path, tuple(record.get("remarks", ()))
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return every field but the path, as run.json holds them."""
        return {key: value for key, value in asdict(self).items() if key != "path"}

    def __fspath__(self) -> str:
        return str(self.path)


class Interrupted(KeyboardInterrupt):
    """Raised when Ctrl-C or SIGTERM has stopped training. `run` has been saved, and can be resumed."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run
