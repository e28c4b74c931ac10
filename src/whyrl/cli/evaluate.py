"""`whyrl eval`: score a player."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.cli.score_table import describe_episodes
from whyrl.config.train_flags import SUCCESS, parse_env_args
from whyrl.core.errors import InputError, notice

if TYPE_CHECKING:
    from whyrl.evaluation.api import Evaluation

_JSON_FIELDS = (
    *("env", "opponent", "mean_return", "standard_error", "returns", "lengths"),
    *("caveat", "interval", "independent", "cut_episodes"),
    *("terminated_rate", "mean_length", "success_rate", "mean_cost", "keeps_limit", "baselines", "remarks"),
)


@options.with_flags(*options.LOG_FLAGS, options.GAMMA, after="data")
def command(
    player: Annotated[str, Argument(metavar="PLAYER", help=options.PLAYER_HELP, show_default=False)],
    env: options.OtherEnv = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    opponent: Annotated[
        str | None, Option(metavar="PLAYER", help="The opponent in a two-player game.  [default: random]")
    ] = None,
    simulations: options.Simulations = None,
    refresh: Annotated[
        int | None, Option(metavar="N", help="Give MuZero a real observation only every N steps.")
    ] = None,
    episodes: Annotated[int, Option(metavar="N", help="Episodes to play; in rps, against each bot.")] = 100,
    seed: Annotated[
        int, Option(metavar="S", help="With the same seed, every player gets the same episodes.")
    ] = 0,
    max_episode_steps: Annotated[
        int | None, Option(metavar="N", help="Truncate episodes after N steps.")
    ] = None,
    success: Annotated[str | None, options.option_for(SUCCESS)] = None,
    video: Annotated[
        str | None, Option(metavar="FILE", help="Record the first episode, as .gif or .mp4.")
    ] = None,
    chart: Annotated[
        str | None,
        Option(metavar="FILE", help="In rps: draw the return against each bot, as .png, .svg or .pdf."),
    ] = None,
    data: options.Data = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
    **log_flags: str | None,
) -> CommandResult:
    """Evaluate a player on fresh episodes, or estimate its return from a log."""
    from whyrl.cli import population_summary
    from whyrl.evaluation.api import Evaluation, evaluate
    from whyrl.runs.files import require_writable
    from whyrl.viz.scene import PICTURE_FORMATS

    if chart and Path(chart).suffix.lower() not in PICTURE_FORMATS:
        raise InputError(f"The name of a chart should end in {' or '.join(PICTURE_FORMATS)}, not be {chart}.")
    if chart:
        require_writable(Path(chart), is_folder=False)
    result = evaluate(
        player,
        env,
        env_args=parse_env_args(env_arg, boardsize),
        opponent=opponent,
        simulations=simulations,
        refresh=refresh,
        episodes=episodes,
        seed=seed,
        max_episode_steps=max_episode_steps,
        success=success,
        video=video,
        data=data,
        settings=options.parse_settings((), **log_flags),
        allow_import=allow_import,
    )
    if not isinstance(result, Evaluation):
        reading = [f"Read {result.log}", *(f"      {line}" for line in result.reading)]
        return CommandResult(result.to_dict(), "\n".join([*reading, str(result)]))
    fields = {name: getattr(result, name) for name in _JSON_FIELDS} | {"video": video}
    if result.population:
        fields |= result.population
        lines = [population_summary.describe(result.population, episodes=episodes)]
    else:
        lines = [*_describe(result), *describe_episodes(fields | {"episodes": len(result.returns)})]
    if chart and result.population:
        population_summary.draw_chart(Path(chart), result.population, player=player)
        fields["chart"] = chart
        lines.append(f"Chart: {chart}")
    elif chart:
        notice("Only an evaluation against a population of bots has a chart, so none was drawn.")
    if video:
        lines.append(f"Video: {video}")
    return CommandResult(fields, "\n".join(lines))


def _describe(result: "Evaluation") -> list[str]:
    from whyrl.viz.progress import format_return

    num_episodes = len(result.returns)
    against = f" against {result.opponent}" if result.opponent else ""
    setting = f"{result.env}{against} {result.caveat}".rstrip()
    headline = f"Mean return on {setting}: {format_return(result.mean_return)}"
    if result.standard_error is not None:
        headline += (
            f" over {num_episodes} episodes (standard error {format_return(result.standard_error)}, "
            f"lowest {format_return(min(result.returns))}, highest {format_return(max(result.returns))})"
        )
    lines = [headline]
    if not result.opponent and (result.independent or 0) < num_episodes:
        lines.append(f"Only {result.independent} of them differ, and the standard error counts those alone.")
    if result.cut_episodes:
        lines.append(f"{result.cut_episodes} of {num_episodes} episodes were cut off before their end.")
    return lines
