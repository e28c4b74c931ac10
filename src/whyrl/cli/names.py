"""`whyrl names`: show or save the user's names for the parts of an environment."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.config.train_flags import parse_env_args
from whyrl.core.errors import InputError


def command(
    agent: Annotated[
        str, Argument(metavar="AGENT", help="A run folder, or any player with --env.", show_default=False)
    ],
    file: Annotated[
        str | None,
        Argument(metavar="[FILE]", help="A TOML, YAML or JSON file of names, to save with the run."),
    ] = None,
    env: options.OtherEnv = None,
    env_arg: options.EnvArgs = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Show or save your names for variables, actions, units and endings."""
    from whyrl.core.task import TaskKind
    from whyrl.evaluation.setup import EvalSetup
    from whyrl.runs.players import load_player
    from whyrl.simulation.vocabulary import load_vocabulary, run_for_names

    player = load_player(agent, allow_import=allow_import)
    eval_setup = EvalSetup(player, env, parse_env_args(env_arg, None), {}, allow_import=allow_import)
    if (kind := eval_setup.env_factory.task.kind) is not TaskKind.SINGLE_AGENT:
        raise InputError(f"Names are for a single agent's environment, and this is a {kind.value}.")
    if file and not run_for_names(eval_setup):
        raise InputError(
            "Only a run keeps names, for its own environment. Give --names to explain or audit instead."
        )
    data = load_vocabulary(eval_setup, Path(file) if file else None).table()

    def toml(value: object) -> str:  # JSON's strings and lists are TOML's too.
        return json.dumps(value, ensure_ascii=False)

    lines = [f"{key} = {toml(data[key])}" for key in ("variables", "actions", "success")]
    for key in ("units", "endings"):
        lines += ["", f"[{key}]", *(f"{toml(name)} = {toml(value)}" for name, value in data[key].items())]
    return CommandResult(data, "\n".join(lines))
