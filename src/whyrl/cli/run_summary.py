"""The summary that `train` and `resume` print when a run ends."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from whyrl.cli.output import EXIT_FAILED, CommandResult, format_table
from whyrl.cli.score_table import describe_episodes
from whyrl.core.task import TaskKind
from whyrl.system.shell import quote

if TYPE_CHECKING:
    from whyrl.config.offline_settings import OfflineSettings
    from whyrl.config.settings import Settings
    from whyrl.training.result import Run


class _TaskSummary(NamedTuple):
    """The parts of the summary that depend on the kind of task."""

    score_meaning: str
    next_commands: list[tuple[str, str]]  # each with a comment


def train_and_summarize(train: Callable[[], "Run"]) -> CommandResult:
    """Call `train`, and return the run's score, its files and the commands to try next."""
    from whyrl.catalog.environments import score_caveat, task_of
    from whyrl.config.offline_settings import OfflineSettings
    from whyrl.runs.folder import RunFolder
    from whyrl.runs.policy_file import read_policy_settings
    from whyrl.training.result import Interrupted
    from whyrl.viz.progress import format_return

    try:
        run = train()
    except Interrupted as interrupted:
        return CommandResult(_to_json(interrupted.run), "", EXIT_FAILED, str(interrupted))
    folder = RunFolder(run.path)
    settings, env_spaces = read_policy_settings(folder.latest_policy)
    if isinstance(settings, OfflineSettings) and settings.data:
        return _summarize_offline(run, settings)
    assert run.mean_return is not None
    task = task_of(settings.env, env_spaces.num_players)
    score_meaning, next_commands = _SUMMARIES[task.kind](run, str(folder), settings)
    next_commands.append((f"whyrl resume {folder} --steps {2 * run.steps}", "# train it for longer"))
    if settings.evaluation_note:
        score_meaning += f", {settings.evaluation_note}"
    caveat = score_caveat(settings.env, settings.env_args)
    score = f"{format_return(run.mean_return)} {caveat}".rstrip()
    demonstrated = f" and {run.demonstration_steps:,} of demonstration" if run.demonstration_steps else ""

    lines = [
        f"Trained for {run.steps:,} steps{demonstrated} in {run.train_seconds:.1f} s.",
        f"Score: {score}, {score_meaning} ({_describe_interval(run.interval)}).",
    ]
    if run.cut_episodes:
        lines.append(f"{run.cut_episodes} of them were cut off before their end.")
    lines += describe_episodes(run.to_dict())
    lines.append(f"Curve: {folder.curve}")
    if folder.causal.drawing.exists():
        lines.append(f"Causal graph: {folder.causal.drawing}")
    lines += ["Next:", format_table(next_commands)]
    return CommandResult(
        _to_json(run) | {"algorithm": settings.algorithm_label, "curve": str(folder.curve), "caveat": caveat},
        "\n".join(lines),
    )


def _summarize_offline(run: "Run", settings: "OfflineSettings") -> CommandResult:
    from whyrl.evaluation.offline.result import LogEvaluation
    from whyrl.runs.folder import RunFolder
    from whyrl.viz.progress import format_return

    folder, log = RunFolder(run.path), quote(os.path.relpath(str(settings.data)))
    lines = [f"Trained {settings.algorithm} for {run.steps:,} gradient steps in {run.train_seconds:.1f} s."]
    lines += [str(LogEvaluation.from_dict(run.estimate))] if run.estimate else []
    if run.mean_return is not None:
        score = f"{format_return(run.mean_return)}, the mean of {run.episodes} episodes"
        lines.append(f"Score in {settings.env}: {score} ({_describe_interval(run.interval)}).")
    lines += run.remarks
    if folder.causal.drawing.exists():
        lines.append(f"Causal graph: {folder.causal.drawing}")
    next_commands = [
        (f"whyrl explain {folder} --data {log}", "# ask it why"),
        (f"whyrl audit {folder} --data {log}", "# see its rules"),
        (f"whyrl export {folder} policy.onnx", "# deploy it"),
    ]
    data = _to_json(run) | {"algorithm": settings.algorithm, "curve": str(folder.curve)}
    return CommandResult(data, "\n".join([*lines, "Next:", format_table(next_commands)]))


def _single_agent_summary(run: "Run", folder: str, settings: "Settings") -> _TaskSummary:
    return _TaskSummary(
        f"the best policy's mean over {run.episodes} fresh episodes",
        [
            (f"whyrl eval {folder} --video agent.gif", "# score it and watch it"),
            (f"whyrl explain {folder}", "# ask it why"),
        ],
    )


def _turn_based_summary(run: "Run", folder: str, settings: "Settings") -> _TaskSummary:
    from whyrl.config.settings import GameSettings

    assert isinstance(settings, GameSettings)
    env = quote(settings.env)
    return _TaskSummary(
        f"its mean result (a win is 1, a loss -1) over {run.episodes} games against "
        + " and ".join(settings.opponents),
        [
            (f"whyrl play {env} --p1 human --p2 {folder}", "# play it"),
            (f"whyrl tournament {env} {folder} mcts:1000", "# rate it"),
        ],
    )


def _matrix_game_summary(run: "Run", folder: str, settings: "Settings") -> _TaskSummary:
    return _TaskSummary(
        f"its mean return over {run.episodes} fresh matches against the opponents of its pool",
        [
            (f"whyrl eval {folder} --episodes 20", "# score it against each bot"),
            (f"whyrl play {quote(settings.env)} --p1 human --p2 {folder}", "# play it"),
        ],
    )


_SUMMARIES = {
    TaskKind.SINGLE_AGENT: _single_agent_summary,
    TaskKind.TURN_BASED_GAME: _turn_based_summary,
    TaskKind.REPEATED_MATRIX_GAME: _matrix_game_summary,
}


def _describe_interval(interval: tuple[float, float] | None) -> str:
    from whyrl.viz.progress import format_return

    if not interval:
        return "too few independent scores for an interval"
    low, high = interval
    return "all equal" if low == high else f"95% interval {format_return(low)} to {format_return(high)}"


def _to_json(run: "Run") -> dict[str, Any]:
    return {"run": str(run.path)} | run.to_dict()
