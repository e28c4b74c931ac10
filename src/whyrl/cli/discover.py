"""`whyrl discover`: learn a causal graph."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table
from whyrl.config.train_flags import parse_env_args

if TYPE_CHECKING:
    from whyrl.analysis.discovery.pipeline import Discovery
    from whyrl.causal.world_model.diagnostics import ModelReport

_Edges = list[str] | None


@options.with_flags(*options.LOG_FLAGS, after="names")
def command(
    env: Annotated[str | None, Argument(metavar="[ENV]", help=options.ENV_HELP)] = None,
    data: options.Data = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="Environment steps to collect.  [default: 20000]")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="The same seed gives the same graph.  [default: 0]")
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The output folder.  [default: runs/NAME]")] = None,
    agent: Annotated[
        str | None,
        Option(
            "--agent", metavar="AGENT", help="Collect with this agent's policy, mixed with random actions."
        ),
    ] = None,
    names: options.StateNames = None,
    force: Annotated[_Edges, Option(metavar="PARENT:CHILD", help="An edge that the graph must have.")] = None,
    forbid: Annotated[
        _Edges, Option(metavar="PARENT:CHILD", help="An edge to exclude; * matches any name.")
    ] = None,
    fit: Annotated[
        bool, Option("--fit", help="Also fit a world model, and report its errors and each action's parents.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting; `whyrl list discover` shows them."),
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
    **log_flags: str | None,
) -> CommandResult:
    """Learn the causal graph of an environment or a log."""
    from dataclasses import asdict

    from whyrl.analysis.discovery.pipeline import discover

    discovery = discover(
        env,
        data=data,
        steps=options.parse_steps(steps),
        seed=seed,
        out=out,
        env_args=parse_env_args(env_arg, boardsize) or None,
        settings=options.parse_settings(
            assignments, agent=agent, names=names, force=force, forbid=forbid, fit=fit, **log_flags
        ),
        allow_import=allow_import,
        progress=sys.stdout,
    )
    notes = "\n".join(f"Note: {caution}" for caution in discovery.cautions)
    return CommandResult(
        asdict(discovery) | {"path": str(discovery.path)}, _describe(discovery), stderr=notes
    )


def _describe(discovery: "Discovery") -> str:
    rows = [(child, "<-", discovery.describe_parents(child)) for child in discovery.graph]
    lines = [
        f"Parents, with their strengths in nats per step ({discovery.seconds:.1f} s):",
        format_table(rows),
    ]
    if any(edge["verdict"] == "undecided" for edge in discovery.edges):
        lines.append("A question mark means that the data cannot tell whether that is a parent.")
    if discovery.model:
        lines += _describe_model(discovery.model)
    lines.append(f"Files: {discovery.path}")
    return "\n".join(lines)


def _describe_model(model: "ModelReport") -> list[str]:
    errors = [
        (name, f"{row['error']:.3g}", f"{row['baseline']:.3g}", f"{row['log_likelihood']:.2f}")
        for name, row in model["held_out"].items()
    ]
    lines = [
        "The world model's errors on held-out steps:",
        format_table([("", "error", "baseline", "log-likelihood"), *errors]),
    ]
    graph_by_action = model["action_influence_model"]
    action_dependent = [
        name
        for name in model["held_out"]
        if len({tuple(graph[name]) for graph in graph_by_action.values()}) > 1
    ]
    if action_dependent:
        rows = [("", *action_dependent)]
        for action, graph in graph_by_action.items():
            rows.append((action, *(", ".join(graph[name]) or "-" for name in action_dependent)))
        lines += ["Parents that depend on the action:", format_table(rows)]
    stages = model["stages"]
    has_true_graph_scores = len(stages[0]) > 2  # Every stage has at least its steps and its likelihood.
    if len(stages) > 1 or has_true_graph_scores:
        values = [[f"{value:,.5g}" for value in stage.values()] for stage in stages]
        lines.append("As the data grew:" if len(stages) > 1 else "Against the true graph:")
        lines.append(format_table([list(stages[0]), *values]))
    return lines
