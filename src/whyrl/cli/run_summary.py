"""What `train` and `resume` print at the end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from whyrl.cli.output import EXIT_FAILED, CommandResult, format_table

if TYPE_CHECKING:
    from whyrl.training.result import Run


def summarize(training: Callable[[], "Run"]) -> CommandResult:
    from whyrl.agents.search_based.settings import SearchSettings
    from whyrl.catalog import score_caveat
    from whyrl.config.settings import GameSettings
    from whyrl.envs.rps.game import RPS
    from whyrl.runs.folder import RunFolder
    from whyrl.runs.policy_file import read_policy_settings
    from whyrl.system.shell import quote
    from whyrl.training.result import Interrupted
    from whyrl.viz.progress import format_return

    try:
        run = training()
    except Interrupted as interrupted:
        return CommandResult(_data(interrupted.run), "", EXIT_FAILED, str(interrupted))
    assert run.mean_return is not None
    folder = RunFolder(run.path)
    settings, env_spaces = read_policy_settings(folder.latest_policy)
    method = f"the best policy's mean over {run.episodes} fresh episodes"
    next_commands = [
        (f"whyrl eval {folder} --video agent.gif", "# score it and watch it"),
        (f"whyrl explain {folder}", "# ask it why"),
    ]
    if env_spaces.num_players == 2 and isinstance(settings, GameSettings):
        method, env = (
            f"its mean result over {run.episodes} games against {' and '.join(settings.opponents)}",
            quote(settings.env),
        )
        next_commands = [
            (f"whyrl play {env} --p1 human --p2 {folder}", "# play it"),
            (f"whyrl tournament {env} {folder} mcts:1000", "# rate it"),
        ]
    if settings.env == RPS:
        method = f"its mean return over {run.episodes} fresh matches against the opponents of its pool"
        next_commands = [
            (f"whyrl eval {folder} --episodes 20", "# score it against each bot"),
            (f"whyrl play rps --p1 human --p2 {folder}", "# play it"),
        ]
    next_commands += [
        (f"whyrl resume {folder} --steps {2 * run.steps}", "# train it for longer"),
    ]
    if isinstance(settings, SearchSettings):  # The evaluations above searched as little as training does.
        method += f", with {settings.play_simulations} simulations a move"
    caveat = score_caveat(settings.env, settings.env_args)
    interval = "too little evidence for an interval"
    if run.interval:
        low, high = run.interval
        interval = (
            "all alike" if low == high else f"95% interval {format_return(low)} to {format_return(high)}"
        )
    lines = [
        f"Trained for {run.steps:,} steps in {run.train_seconds:.1f} s.",
        f"Score: {format_return(run.mean_return)} {caveat}".rstrip() + f", {method} ({interval}).",
        *([f"{run.cut_episodes} of them were cut off before their end."] if run.cut_episodes else []),
        f"Curve: {folder.curve}",
        *([f"Causal graph: {folder.causal.drawing}"] if folder.causal.drawing.exists() else []),
        f"Next:\n{format_table(list(next_commands))}",
    ]
    return CommandResult(_data(run) | {"curve": str(folder.curve), "caveat": caveat}, "\n".join(lines))


def _data(run: "Run") -> dict[str, Any]:
    return {"run": str(run.path)} | run.as_data()
