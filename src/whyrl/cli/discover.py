import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table, run_command

if TYPE_CHECKING:
    from whyrl.analysis.discovery.pipeline import Discovery

_Edges = list[str] | None


def command(
    env: Annotated[str | None, Argument(metavar="[ENV]", help=options.ENV_HELP)] = None,
    data: Annotated[
        str | None, Option(metavar="FILE", help="Your logged transitions, as CSV or NPZ.")
    ] = None,
    steps: Annotated[
        int | None,
        Option(metavar="N", parser=options.whole_number, help="Steps to collect.  [default: 20000]"),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="The same seed gives the same graph.  [default: 0]")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the files go.  [default: runs/NAME]")
    ] = None,
    agent: Annotated[
        str | None,
        Option("--agent", metavar="AGENT", help="Collect with this agent, and some random actions."),
    ] = None,
    names: Annotated[
        str | None, Option(metavar="A,B", help="Your names for the entries of the state.")
    ] = None,
    actions: Annotated[
        str | None, Option(metavar="A,B", help="The logged columns that are the action.")
    ] = None,
    force: Annotated[_Edges, Option(metavar="PARENT:CHILD", help="An edge that is there.")] = None,
    forbid: Annotated[_Edges, Option(metavar="PARENT:CHILD", help="An edge that is not; * is all.")] = None,
    fit: Annotated[
        bool, Option("--fit", help="Also fit a world model: its errors, and what matters under each action.")
    ] = False,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting; `whyrl list discover` shows them."),
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Find what causes what, in an environment or a log."""

    def work() -> CommandResult:
        from dataclasses import asdict

        from whyrl.analysis.discovery.pipeline import discover

        flags = {
            "agent": agent,
            "names": names,
            "actions": actions,
            "force": force,
            "forbid": forbid,
            "fit": fit,
        }
        found = discover(
            env,
            data=data,
            steps=steps,
            seed=seed,
            out=out,
            env_args=options.env_arguments(env_arg, boardsize) or None,
            settings=options.assignments(set_) | {key: value for key, value in flags.items() if value},
            allow_import=allow_import,
            progress=sys.stdout,
        )
        cautions = "\n".join(f"Note: {caution}" for caution in found.cautions)
        return CommandResult(asdict(found) | {"path": str(found.path)}, _describe(found), stderr=cautions)

    run_command(work, as_json=as_json)


def _describe(found: "Discovery") -> str:
    rows: list[tuple[str, ...]] = []
    for child in found.graph:
        edges = sorted(
            (edge for edge in found.edges if edge["child"] == child), key=lambda edge: -edge["strength"]
        )
        sure = [
            edge["parent"] + f" ({edge['strength']:.2g})" * (edge["strength"] > 0)
            for edge in edges
            if edge["verdict"] == "present"
        ]
        unsure = [f"{edge['parent']}?" for edge in edges if edge["verdict"] == "undecided"]
        rows.append((child, "<-", ", ".join(sure + unsure) or "nothing"))
    lines = [f"Parents, with their strengths in nats a step ({found.seconds:.1f} s):", format_table(rows)]
    return "\n".join([*lines, *(_describe_model(found.model) if found.model else []), f"Files: {found.path}"])


def _describe_model(model: dict[str, Any]) -> list[str]:
    errors: list[tuple[str, ...]] = [
        (name, f"{row['error']:.3g}", f"{row['baseline']:.3g}", f"{row['log_likelihood']:.2f}")
        for name, row in model["held_out"].items()
    ]
    lines = [
        "The world model, on steps that it never saw:",
        format_table([("", "error", "baseline", "log-likelihood"), *errors]),
    ]
    graphs = model["action_influence_model"]
    differing = [
        name for name in model["held_out"] if len({tuple(graph[name]) for graph in graphs.values()}) > 1
    ]
    if differing:
        rows = [
            (action, *(", ".join(graph[name]) or "-" for name in differing))
            for action, graph in graphs.items()
        ]
        lines += [
            "The states that matter, where the action decides that:",
            format_table([("", *differing), *rows]),
        ]
    stages = model["stages"]
    if len(stages) > 1 or len(stages[0]) > 2:
        figures = [tuple(f"{value:,.5g}" for value in stage.values()) for stage in stages]
        lines += [
            "As the data grew:" if len(stages) > 1 else "Against the known answer:",
            format_table([tuple(stages[0]), *figures]),
        ]
    return lines
