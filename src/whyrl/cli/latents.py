"""`whyrl latents`: plot the latent space of a learned model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult


def command(
    run: Annotated[
        str, Argument(metavar="RUN", help="A MuZero run folder or policy file.", show_default=False)
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="The output folder.  [default: RUN/latents]")
    ] = None,
    axes: Annotated[
        str | None,
        Option(
            metavar="X,Y", help="Two state variables to plot.  [default: those the value depends on most]"
        ),
    ] = None,
    episodes: Annotated[int, Option(metavar="N", min=1, max=100, help="Episodes to measure on.")] = 10,
    horizon: Annotated[int, Option(metavar="H", min=1, max=1000, help="Steps to unroll the model.")] = 50,
    seed: Annotated[
        int, Option(metavar="S", min=0, help="The episodes are those of `whyrl eval --seed S`.")
    ] = 0,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Plot a MuZero agent's latent space and its model's drift."""
    from whyrl.analysis.latents.view import show_latents

    result = show_latents(
        run,
        out=Path(out) if out else None,
        episodes=episodes,
        horizon=horizon,
        axes=[name.strip() for name in axes.split(",")] if axes else (),
        seed=seed,
        allow_import=allow_import,
    )
    return CommandResult(dict(result), f"Page: {result['page']}\nPictures: {', '.join(result['pictures'])}")
