import sys
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, run_command


def command(
    agent: Annotated[
        str,
        Argument(
            metavar="AGENT", help="A run folder, a policy file, zoo:NAME, or file.py:function with --env."
        ),
    ],
    step: Annotated[
        int | None, Option(metavar="N", help="The decision, from 0.  [default: ask, or the most decisive]")
    ] = None,
    why_not: Annotated[
        str | None, Option(metavar="ACTION", help="Another action: a name, numbers, or NAME=VALUE,...")
    ] = None,
    horizon: Annotated[int, Option(metavar="H", help="The steps that the chain follows.")] = 5,
    threshold: Annotated[
        float, Option(metavar="T", help="The least share of an effect that makes a link.")
    ] = 0.1,
    reward: Annotated[
        list[str] | None, Option(metavar="NAME", help="Lead the chain to this reward term only. Repeatable.")
    ] = None,
    minimal: Annotated[bool, Option("--minimal", help="Leave out the middle of the chain.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Play both actions in the real environment too.")
    ] = False,
    moments: Annotated[
        bool, Option("--moments", help="List the episode's most decisive moments, as it does with no --step.")
    ] = False,
    seed: Annotated[int, Option(metavar="S", help="The episode is the first of `whyrl eval --seed S`.")] = 0,
    moves: Annotated[
        str | None, Option(metavar="A,B", help="On a board: the moves that begin the game.")
    ] = None,
    html: Annotated[str | None, Option(metavar="FILE", help="Write the whole episode as one page.")] = None,
    picture: Annotated[
        str | None, Option(metavar="FILE", help="Draw the answer: .png, .svg or .pdf.")
    ] = None,
    interactive: Annotated[bool, Option("--interactive", help="Ask for commands, even from a pipe.")] = False,
    names: Annotated[
        str | None, Option(metavar="A,B", help="Your names for the entries of the state.")
    ] = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Fit the model to your log: CSV or NPZ.")] = None,
    refit: Annotated[bool, Option("--refit", help="Fit a new world model, though there is one.")] = False,
    fit_only: Annotated[bool, Option("--fit-only", help="Stop once there is a world model.")] = False,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting; `whyrl list explain` shows them."),
    ] = None,
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help=f"{options.ENV_HELP}  [default: the agent's own]")
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    simulations: options.Simulations = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Say why an agent acted so, why not otherwise, and how surely."""

    def work() -> CommandResult:
        from whyrl.explanations.interactive import run_interactive
        from whyrl.explanations.render.text import as_text
        from whyrl.explanations.session import ExplainSession
        from whyrl.play.terminal import Terminal

        flags = {"names": names, "data": data}
        inquiry = ExplainSession(
            agent,
            env,
            question={
                "horizon": horizon,
                "threshold": threshold,
                "rewards": reward or (),
                "minimal": minimal,
                "seed": seed,
            },
            step=step,
            why_not=why_not,
            moves=moves,
            html=html,
            picture=picture,
            env_args=options.env_arguments(env_arg, boardsize),
            settings=options.assignments(set_) | {key: value for key, value in flags.items() if value},
            simulations=simulations,
            refit=refit,
            allow_import=allow_import,
            progress=sys.stderr,
        )
        if fit_only:
            return CommandResult(*inquiry.describe_model())
        asks_nothing = (
            step is None and why_not is None and not (as_json or verify or moments or html or moves)
        )
        if interactive or (asks_nothing and sys.stdin.isatty() and sys.stdout.isatty()):
            return CommandResult(
                {"answers": run_interactive(inquiry, Terminal(), step=step or 0, seed=seed)}, ""
            )
        answer = inquiry.answer(step, why_not, verify=verify, moments=moments)
        written = [f"{kind.title()}: {answer[kind]}" for kind in ("picture", "page") if kind in answer]
        return CommandResult(answer, "\n".join([as_text(answer["sentences"]), *written]))

    run_command(work, as_json=as_json)
