"""`whyrl experiment`: run the job in a config file."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whyrl.cli import options
from whyrl.cli.output import EXIT_FAILED, EXIT_OK, CommandResult, format_table, run_command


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
    translated: Annotated[str | None, Option(hidden=True)] = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Run a grid, a hyperparameter search or a tournament.

    Run it again to skip what is finished and resume the rest. `whyrl list experiment` shows a job's keys.
    kaesve/muzero's JobConfig files work too.
    """

    def work() -> CommandResult:
        from whyrl.config.files import merge, read_user_config
        from whyrl.core.errors import InputError
        from whyrl.experiments.experiment import Experiment
        from whyrl.experiments.job import Job, parse_job
        from whyrl.runs.folder import require_plain_name

        if not (config or translated):
            raise InputError("Name the job, as in: whyrl experiment -c job.toml")
        data, overrides = json.loads(translated or "{}"), options.parse_settings(assignments)
        for layer in (*map(read_user_config, map(Path, config or ())), {"jobs": jobs} if jobs else {}):
            data = merge(data, layer)
        job = parse_job(
            merge(data, {key: overrides.pop(key) for key in Job.model_fields if key in overrides})
        )
        folder = Path(
            out or Path("experiments", require_plain_name(job.name or Path((config or ["job"])[0]).stem))
        )
        result = Experiment(
            job,
            folder,
            ray=ray,
            dry_run=dry_run or commands,
            stream=sys.stderr,
            allow_import=allow_import,
            accept_edit=accept_edit,
        ).run(overrides)
        if commands and not result["runs"]:
            raise InputError("Only a grid has a list of commands. A search or a tournament needs this one.")
        if commands:
            return CommandResult(result, "\n".join(run["command"] for run in result["runs"]))
        return CommandResult(result, _describe_plan(result)) if dry_run else _summarize(result)

    run_command(work, as_json=as_json, machine_readable=commands)


def _describe_plan(result: dict[str, Any]) -> str:
    if "entrants" in result:
        return "\n".join([*result["entrants"], f"{len(result['entrants']):,} entrants, all fit to play."])
    if "trials" in result:
        return f"A search of {result['trials']:,} trials. The ends of its ranges are valid."
    rows = [(run["title"], run["status"], run["run"]) for run in result["runs"]]
    return f"{format_table(rows, indent=0)}\n{len(rows):,} runs, all valid."


def _summarize(result: dict[str, Any]) -> CommandResult:
    from whyrl.cli.tournament import describe_standings
    from whyrl.experiments.planner import format_labels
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
