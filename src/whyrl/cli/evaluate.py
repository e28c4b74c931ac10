from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, run_command


def command(
    player: Annotated[
        str,
        Argument(
            metavar="PLAYER",
            help=options.PLAYER_HELP,
            show_default=False,
        ),
    ],
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the agent's own]")
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    opponent: Annotated[
        str | None, Option(metavar="PLAYER", help="The other seat of a two-player game.  [default: random]")
    ] = None,
    simulations: options.Simulations = None,
    refresh: Annotated[
        int | None, Option(metavar="N", help="Blind MuZero: show it a real observation only every N steps.")
    ] = None,
    episodes: Annotated[int, Option(metavar="N", help="Episodes to play; in rps, against each bot.")] = 100,
    seed: Annotated[
        int, Option(metavar="S", help="With the same seed, every player meets the same episodes.")
    ] = 0,
    max_episode_steps: Annotated[
        int | None, Option(metavar="N", help="Cut episodes off after N steps.")
    ] = None,
    video: Annotated[
        str | None, Option(metavar="FILE", help="Record the first episode, as .gif or .mp4.")
    ] = None,
    chart: Annotated[
        str | None,
        Option(metavar="FILE", help="In rps: draw the return against each bot, as .png, .svg or .pdf."),
    ] = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Score a player on fresh episodes."""

    def work() -> CommandResult:
        from whyrl.cli import population_summary
        from whyrl.core.errors import InputError, notice
        from whyrl.evaluation.api import evaluate
        from whyrl.runs.files import require_writable
        from whyrl.viz.progress import format_return
        from whyrl.viz.scene import PICTURE_FORMATS

        if chart and Path(chart).suffix.lower() not in PICTURE_FORMATS:
            raise InputError(
                f"The name of a chart should end in {' or '.join(PICTURE_FORMATS)}, not be {chart}."
            )
        if chart:
            require_writable(Path(chart), is_folder=False)
        result = evaluate(
            player,
            env,
            env_args=options.env_arguments(env_arg, boardsize),
            opponent=opponent,
            simulations=simulations,
            refresh=refresh,
            episodes=episodes,
            seed=seed,
            max_episode_steps=max_episode_steps,
            video=video,
            allow_import=allow_import,
        )
        fields: tuple[str, ...] = (
            "env",
            "opponent",
            "mean_return",
            "standard_error",
            "returns",
            "lengths",
            "caveat",
        )
        fields += ("interval", "independent", "cut_episodes")
        against = f" against {result.opponent}" if result.opponent else ""
        place = f"{result.env}{against} {result.caveat}".rstrip()
        text = f"Mean return on {place}: {format_return(result.mean_return)}"
        if result.standard_error is not None:
            error, lowest, highest = map(
                format_return, (result.standard_error, min(result.returns), max(result.returns))
            )
            text += f" over {len(result.returns)} episodes "
            text += f"(standard error {error}, lowest {lowest}, highest {highest})"
        if not result.opponent and (result.independent or 0) < len(result.returns):
            text += f"\nOnly {result.independent} of them differ, and the standard error counts those alone."
        if result.cut_episodes:
            text += (
                f"\n{result.cut_episodes} of {len(result.returns)} episodes were cut off before their end."
            )
        data = {name: getattr(result, name) for name in fields} | {"video": video}
        if result.population:
            data, text = (
                data | result.population,
                population_summary.describe(result.population, episodes=episodes),
            )
            if chart:
                population_summary.draw(Path(chart), result.population, player=player)
                data["chart"], text = chart, f"{text}\nChart: {chart}"
        elif chart:
            notice("Only a player of rps against the bots has a chart, so none was drawn.")
        return CommandResult(data, text + (f"\nVideo: {video}" if video else ""))

    run_command(work, as_json=as_json)
