"""`whyrl check`: test an environment before training in it."""

from typing import TYPE_CHECKING

from whyrl.cli import options
from whyrl.cli.output import EXIT_BAD_INPUT, EXIT_OK, CommandResult, format_table
from whyrl.config.train_flags import parse_env_args
from whyrl.core.errors import join_truncated

if TYPE_CHECKING:
    from whyrl.analysis.env_checker import EnvCheckReport

_MAX_NAMES = 12


def command(
    env: options.Env,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    as_json: options.Json = False,
) -> CommandResult:
    """Check an environment: spaces, speed, seeding and errors."""
    from dataclasses import asdict

    from whyrl.analysis.env_checker import check_env

    report = check_env(env, parse_env_args(env_arg, boardsize))
    return CommandResult(
        {"ok": not report.problems} | asdict(report),
        _describe(report),
        EXIT_BAD_INPUT if report.problems else EXIT_OK,
        "\n".join(f"Problem: {problem}" for problem in report.problems),
    )


def _describe(report: "EnvCheckReport") -> str:
    facts = {  # A fact that is unknown or empty is left out.
        "players": report.players if report.players > 1 else None,
        "observation space": report.observation_space,
        "  seen as": report.observations,
        "  variables": join_truncated(report.variables or [], limit=_MAX_NAMES),
        "action space": report.action_space,
        "  taken as": report.actions,
        "  names": ", ".join(report.action_names or []),
        "action masks": {True: "yes", False: "no", None: None}[report.action_masks],
        "speed": f"{report.steps_per_second:,.0f} steps/s" if report.steps_per_second else None,
        "seeding": {True: "works", False: "does not work", None: None}[report.seeding_works],
    }
    if not report.problems:
        facts["algorithms that fit"], previous = ", ".join(report.algorithms), None
        for name, reason in report.unfit_algorithms.items():
            facts[f"  not {name}"], previous = "The same." if reason == previous else reason, reason
    rows = [(label, " ".join(str(fact).split())) for label, fact in facts.items() if fact]
    lines = [report.env]
    if rows:
        lines.append(format_table(rows))
    lines += [f"Warning: {warning}" for warning in report.warnings]
    if not report.problems:
        lines.append("Ready to train.")
    return "\n".join(lines)
