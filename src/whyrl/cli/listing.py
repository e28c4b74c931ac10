import json
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table, run_command


def command(
    algorithm: Annotated[
        str | None,
        Argument(
            metavar="[ALGO]", help="Show the settings of this algorithm, discover, explain or experiment."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show algorithms, environments and settings."""
    run_command(lambda: _settings(algorithm.lower()) if algorithm else _overview(), as_json=as_json)


def _overview() -> CommandResult:
    from whyrl.catalog import ALGORITHMS, ENVIRONMENTS
    from whyrl.presets import named_presets_of, presets_of
    from whyrl.zoo import PREFIX, shipped_agents

    shipped = {PREFIX + name: made_by for name, made_by in shipped_agents().items()}
    presets = {name: list(presets_of(name)) for name in ALGORITHMS}
    rows: list[tuple[str, ...]] = [("", "", "presets", "shared with")]
    for name, env in ENVIRONMENTS.items():
        tuned = ", ".join(algorithm for algorithm, envs in presets.items() if name in envs)
        rows.append((name, env.summary + (" (compiled)" if env.physics else ""), tuned, env.gymnasium_id))
    lines = [
        "Algorithms (`whyrl list ALGO` shows one's settings)",
        format_table([(name, algorithm.summary) for name, algorithm in ALGORITHMS.items()]),
        "\nEnvironments (or any Gymnasium id, atari:GAME, openspiel:GAME, module:maker or file.py:Class)",
        format_table(rows),
    ]
    named = {name: list(named_presets_of(name)) for name in ALGORITHMS if named_presets_of(name)}
    lines += [
        "\nNamed presets, for --preset",
        format_table([(name, ", ".join(own)) for name, own in named.items()]),
    ]
    if shipped:
        lines += ["\nShipped agents, and the commands that made them", format_table(list(shipped.items()))]
    return CommandResult(
        {
            "algorithms": list(ALGORITHMS),
            "environments": list(ENVIRONMENTS),
            "presets": presets,
            "named_presets": named,
            "agents": shipped,
        },
        "\n".join(lines),
    )


def _settings(name: str) -> CommandResult:
    from pydantic import BaseModel

    from whyrl.analysis.discovery.settings import DiscoverySettings
    from whyrl.catalog import find_algorithm
    from whyrl.experiments.job import Job
    from whyrl.explanations.settings import ExplainSettings

    commands: dict[str, type[BaseModel]] = {
        "discover": DiscoverySettings,
        "explain": ExplainSettings,
        "experiment": Job,
    }
    kind = commands.get(name) or find_algorithm(name).settings
    live = getattr(kind, "LIVE", ())
    settings = {
        key: {"default": default, "live": key in live, "meaning": kind.model_fields[key].description}
        for key, default in kind().model_dump(mode="json").items()
    }
    rows: list[tuple[str, ...]] = [
        (key + "*" * about["live"], f"{about['meaning']}  [{json.dumps(about['default'])}]")
        for key, about in settings.items()
    ]
    note = "* Live: `whyrl set` can change it. Presets and the environment's spaces adjust the [defaults]."
    return CommandResult(
        {"algorithm": name, "settings": settings},
        f"Settings of {name}\n{format_table(rows)}" + f"\n{note}" * bool(live),
    )
