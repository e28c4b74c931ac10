"""`whyrl list`: show algorithms, environments and settings."""

import json
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table


def command(
    algorithm: Annotated[
        str | None,
        Argument(
            metavar="[ALGO]", help="Show the settings of this algorithm, discover, explain or experiment."
        ),
    ] = None,
    as_json: options.Json = False,
) -> CommandResult:
    """Show algorithms, environments and settings."""
    return _list_settings(algorithm) if algorithm else _list_catalog()


def _list_catalog() -> CommandResult:
    from whyrl.catalog.algorithms import ALGORITHMS
    from whyrl.catalog.environments import ENVIRONMENTS
    from whyrl.presets import named_presets_of, presets_of
    from whyrl.zoo import PREFIX, shipped_agents

    shipped = {PREFIX + name: made_with for name, made_with in shipped_agents().items()}
    presets = {name: list(presets_of(name)) for name in ALGORITHMS}
    rows = [("", "", "presets", "Gymnasium id")]
    for name, env in ENVIRONMENTS.items():
        with_presets = ", ".join(algorithm for algorithm, envs in presets.items() if name in envs)
        summary = f"{env.summary} (compiled)" if env.physics else env.summary
        rows.append((name, summary, with_presets, env.gymnasium_id))
    lines = [
        "Algorithms (`whyrl list ALGO` shows the settings of each)",
        format_table([(name, algorithm.summary) for name, algorithm in ALGORITHMS.items()]),
        "\nEnvironments (or any Gymnasium id, atari:GAME, openspiel:GAME, module:maker or file.py:Class)",
        format_table(rows),
    ]
    named = {name: list(named_presets_of(name)) for name in ALGORITHMS if named_presets_of(name)}
    lines += [
        "\nNamed presets, for --preset",
        format_table([(name, ", ".join(names)) for name, names in named.items()]),
    ]
    if shipped:
        lines += [
            "\nPretrained agents, and the commands that trained them",
            format_table(list(shipped.items())),
        ]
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


def _list_settings(name: str) -> CommandResult:
    from pydantic import BaseModel

    from whyrl.analysis.discovery.settings import DiscoverySettings
    from whyrl.catalog.algorithms import declare_algorithm, find_algorithm
    from whyrl.experiments.job import Job
    from whyrl.explanations.settings import ExplainSettings

    commands: dict[str, type[BaseModel]] = {
        "discover": DiscoverySettings,
        "explain": ExplainSettings,
        "experiment": Job,
    }
    live: tuple[str, ...] = ()
    if name.lower() in commands:
        name = name.lower()
        settings_class = commands[name]
    else:
        name = declare_algorithm(name)
        settings_class = find_algorithm(name).settings
        live = settings_class.LIVE

    settings, rows = {}, []
    for key, default in settings_class().model_dump(mode="json").items():
        description = settings_class.model_fields[key].description
        settings[key] = {"default": default, "live": key in live, "meaning": description}
        rows.append(
            (f"{key}*" if key in live else key, f"{description or ''}  [{json.dumps(default)}]".lstrip())
        )
    lines = [f"Settings of {name}", format_table(rows)]
    if live:
        lines.append(
            "* Live: `whyrl set` can change it. Presets and the environment's spaces adjust the [defaults]."
        )
    return CommandResult({"algorithm": name, "settings": settings}, "\n".join(lines))
