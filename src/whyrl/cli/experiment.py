"""`whyrl experiment`: run the job in a config file."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whyrl.cli import options
from whyrl.cli.output import EXIT_FAILED, EXIT_OK, CommandResult, format_table, stdout_to_stderr
from whyrl.core.errors import InputError


def command(
    config: Annotated[
        list[str] | None,
        Option("--config", "-c", metavar="JOB", help="The job, in JSON, TOML or YAML. Later files override."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="The folder for its runs.  [default: experiments/NAME]")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Runs in parallel.  [default: one per core]")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A key of the job, or a setting of every run."),
    ] = None,
    ray: options.Ray = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate and list every run, but train none.")
    ] = False,
    commands: Annotated[
        bool, Option("--commands", help="As --dry-run, but print each run as a command, for a Slurm array.")
    ] = False,
    accept_edit: Annotated[
        bool, Option("--accept-edit", help="Keep old results although your code has been edited since.")
    ] = False,
    translated: Annotated[str | None, Option(hidden=True)] = None,  # a job from `compat`, as JSON
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Run a grid, a hyperparameter search or a tournament.

    Run it again to skip what is finished and resume the rest. kaesve/muzero's JobConfig files work too.

    `whyrl list experiment` shows a job's own keys. Any other key is a setting of every run, as in this job:

    \b
      algorithm = ["ppo", "dqn"]
      env = "cartpole"
      steps = 20_000
      seeds = 5
      [grid]
      gamma = [0.9, 0.99]
    """
    from whyrl.experiments.experiment import run_experiment

    with stdout_to_stderr(enabled=commands):
        result = run_experiment(
            [Path(file) for file in config or ()],
            base=json.loads(translated or "{}"),
            overrides=options.parse_settings(assignments),
            out=Path(out) if out else None,
            jobs=jobs,
            ray=ray,
            dry_run=dry_run or commands,
            accept_edit=accept_edit,
            allow_import=allow_import,
        )
    if commands and not result["runs"]:
        raise InputError("--commands works only for a grid, not for a search or a tournament.")
    if commands:
        return CommandResult(result, "\n".join(run["command"] for run in result["runs"]))
    return CommandResult(result, _describe_plan(result)) if dry_run else _summarize(result)


def _describe_plan(result: dict[str, Any]) -> str:
    if "entrants" in result:
        return "\n".join([*result["entrants"], f"{len(result['entrants']):,} entrants, all valid."])
    if "trials" in result:
        return f"A search of {result['trials']:,} trials. The ends of its ranges are valid."
    rows = [(run["title"], run["status"], run["run"]) for run in result["runs"]]
    return f"{format_table(rows, indent=0)}\n{len(rows):,} runs, all valid."


def _summarize(result: dict[str, Any]) -> CommandResult:
    from whyrl.cli.tournament import describe_standings
    from whyrl.experiments.run_spec import format_labels
    from whyrl.play.tournament import TournamentResults
    from whyrl.system.shell import quote
    from whyrl.viz.progress import format_return

    runs = result["runs"]
    if tournament := result.get("tournament"):
        fields = {key: value for key, value in tournament.items() if key != "format_version"}
        lines = [describe_standings(TournamentResults(**fields))]
    else:
        num_finished = sum(run["status"] == "finished" for run in runs)
        lines = [f"{num_finished:,} of {len(runs):,} runs are finished."]
    if search := result.get("search"):
        lines.append(
            f"The best is {format_labels(search['best'])}, with {format_return(search['search_return'])}."
        )
        if search["returns"]:
            lines.append(
                f"On {len(search['returns'])} fresh seeds it scores {format_return(search['mean_return'])}."
            )
    lines.append(f"Next: whyrl report {quote(result['out'])}")

    errors = [
        f"Failed: {run['title']}, in {run['run']}\n  {run['error']}"
        for run in runs
        if run["status"] == "failed"
    ]
    if "error" in result:
        errors.append(f"Error: {result['error']}")
    if result.get("interrupted"):
        errors.append("Interrupted and saved. Give the same command to continue.")
    return CommandResult(result, "\n".join(lines), EXIT_FAILED if errors else EXIT_OK, "\n".join(errors))
