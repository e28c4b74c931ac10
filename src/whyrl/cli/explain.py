"""`whyrl explain`: explain one decision of an agent."""

import contextlib
import sys
from typing import Annotated, Any

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.config.train_flags import parse_env_args

_LOG_FLAGS = [flag for flag in options.LOG_FLAGS if flag.key != "reward"]  # --reward is the term to explain.


@options.with_flags(*_LOG_FLAGS, after="row")
def command(
    agent: Annotated[
        str,
        Argument(
            metavar="AGENT", help="A run folder, a policy file, zoo:NAME, or file.py:function with --env."
        ),
    ],
    step: Annotated[
        int | None,
        Option(metavar="N", help="The step to explain, from 0.  [default: ask, or the most important]"),
    ] = None,
    why_not: Annotated[
        str | None,
        Option(metavar="ACTION", help="An action to compare with: a name, numbers, or NAME=VALUE,..."),
    ] = None,
    observation: Annotated[
        str | None, Option(metavar="JSON", help="Ask about this state, as a list or by name, and not a step.")
    ] = None,
    method: Annotated[
        str, Option(metavar="HOW", help="simulator, model, or auto: the simulator wherever it can answer.")
    ] = "auto",
    horizon: Annotated[int, Option(metavar="H", help="Length of the causal chain, in steps.")] = 5,
    threshold: Annotated[
        float, Option(metavar="T", help="Smallest fraction of an effect that counts as a link.")
    ] = 0.1,
    reward: Annotated[
        list[str] | None, Option(metavar="NAME", help="Explain only this reward term. Repeatable.")
    ] = None,
    minimal: Annotated[bool, Option("--minimal", help="Show only the two ends of the causal chain.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Check a model's answer in the real environment.")
    ] = False,
    moments: Annotated[
        bool, Option("--moments", help="List the episode's most important steps, as is done without --step.")
    ] = False,
    seed: Annotated[int, Option(metavar="S", help="The episode is the first of `whyrl eval --seed S`.")] = 0,
    moves: Annotated[
        str | None, Option(metavar="A,B", help="The opening of a board game, or your throws in rps.")
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write the whole episode as one HTML page.")
    ] = None,
    picture: Annotated[
        str | None, Option(metavar="FILE", help="Draw the explanation, as .png, .svg or .pdf.")
    ] = None,
    interactive: Annotated[
        bool, Option("--interactive", help="Read commands from stdin, even a pipe.")
    ] = False,
    names: options.Names = None,
    data: Annotated[
        str | None,
        Option(metavar="LOG", help="With --row, the log to answer from. Or a log to fit the model to."),
    ] = None,
    row: Annotated[int | None, Option(metavar="N", help="The row of the log to explain, from 0.")] = None,
    refit: Annotated[bool, Option("--refit", help="Fit a new world model even if one is saved.")] = False,
    fit_only: Annotated[bool, Option("--fit-only", help="Fit the world model, then stop.")] = False,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting; `whyrl list explain` shows them."),
    ] = None,
    env: options.OtherEnv = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    simulations: options.Simulations = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
    **log_flags: str | None,
) -> CommandResult:
    """Explain why an agent chose an action, and not another."""
    from whyrl.explanations.api import explain_from_log
    from whyrl.explanations.interactive import run_interactive
    from whyrl.explanations.render.text import sections_to_text
    from whyrl.explanations.session import ExplainSession
    from whyrl.play.terminal import Terminal

    arguments: dict[str, Any] = dict(  # noqa: C408
        env=env,
        horizon=horizon,
        threshold=threshold,
        rewards=reward or (),
        minimal=minimal,
        seed=seed,
        verify=verify,
        moments=moments,
        step=step,
        why_not=why_not,
        moves=moves,
        html=html,
        picture=picture,
        env_args=parse_env_args(env_arg, boardsize),
        settings=options.parse_settings(assignments, **log_flags),
        names=names,
        observation=observation,
        method="model" if fit_only else method,
        simulations=simulations,
        refit=refit,
        allow_import=allow_import,
    )
    if answer := explain_from_log(agent, data, row, arguments):
        return CommandResult(answer, sections_to_text(answer["sentences"]))
    arguments["settings"] |= options.parse_settings((), data=data)
    with contextlib.closing(ExplainSession(agent, **arguments)) as session:
        if fit_only:
            return CommandResult(*session.describe_model())
        has_question = (
            (step, why_not, observation) != (None, None, None) or verify or moments or html or moves
        )
        is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        if interactive or (is_terminal and not has_question and not as_json):
            reports = run_interactive(session, Terminal())
            return CommandResult({"answers": [report.to_json() for report in reports]}, "")
        report = session.explain(session.question)
    files = {"Picture": report.picture, "Page": report.page}
    file_lines = [f"{label}: {path}" for label, path in files.items() if path]
    return CommandResult(report.to_json(), "\n".join([report.to_text(), *file_lines]))
