"""What `train` and `resume` print at the end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from whyrl.cli.answer import FAILED, Answer, table

if TYPE_CHECKING:
    from whyrl.training.outcome import Run


def summarize(training: Callable[[], "Run"]) -> Answer:
    from whyrl.runs.folder import RunFolder
    from whyrl.training.display import format_return
    from whyrl.training.outcome import Interrupted

    try:
        run = training()
    except Interrupted as interrupted:
        return Answer(_data(interrupted.run), "", FAILED, str(interrupted))
    assert run.mean_return is not None
    folder = RunFolder(run.path)
    episodes = folder.read()[0].eval_episodes
    next_commands = [
        (f"whyrl eval {folder} --video agent.gif", "# score it and watch it"),
        (f"whyrl resume {folder} --steps {2 * run.steps}", "# train it for longer"),
    ]
    lines = [
        f"Trained for {run.steps:,} steps in {run.train_seconds:.1f} s.",
        f"Score: {format_return(run.mean_return)}, the best policy's mean over {episodes} fresh episodes.",
        f"Curve: {folder.curve}",
        f"Next:\n{table(list(next_commands))}",
    ]
    return Answer(_data(run) | {"curve": str(folder.curve)}, "\n".join(lines))


def _data(run: "Run") -> dict[str, Any]:
    fields = ("status", "steps", "train_seconds", "mean_return", "exact")
    return {"run": str(run.path)} | {name: getattr(run, name) for name in fields}
