"""`whyrl audit`: examine a whole policy."""

from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import EXIT_FAILED, EXIT_OK, CommandResult
from whyrl.config.train_flags import SUCCESS, parse_env_args


@options.with_flags(*options.LOG_FLAGS, options.GAMMA, after="data")
def command(
    agent: Annotated[
        str,
        Argument(
            metavar="AGENT",
            help="A run folder, a policy file, or file.py:function with --env.",
            show_default=False,
        ),
    ],
    env: options.OtherEnv = None,
    limit: Annotated[
        list[str] | None,
        Option(
            metavar='"NAME < VALUE"',
            help="Must hold at every step; a breach gives exit status 1. Repeatable.",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="ARG=LOW:HIGH", help="A range of an argument of the environment to try. Repeatable."),
    ] = None,
    against: Annotated[str | None, Option(metavar="AGENT", help="Another player to compare with.")] = None,
    max_leaves: Annotated[
        int | None, Option(metavar="N", help="The largest number of rules.  [default: 32]")
    ] = None,
    success: Annotated[str | None, options.option_for(SUCCESS)] = None,
    names: options.Names = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="Random episodes to score.  [default: 300, or fewer if slow]")
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="About how long it may take.  [default: 2.8]")
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="Seeds every episode.")] = 0,
    env_arg: options.EnvArgs = None,
    max_episode_steps: Annotated[
        int | None, Option(metavar="N", help="Truncate episodes after N steps.")
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="Where to write.  [default: RUN/audit, or a new folder in audits]"),
    ] = None,
    data: options.Data = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
    **log_flags: str | None,
) -> CommandResult:
    """Audit a policy: its score, rules, limits, failures and robustness."""
    from whyrl.audits.api import audit
    from whyrl.audits.options import DEFAULT_MAX_LEAVES, DEFAULT_MINUTES

    result = audit(
        agent,
        env,
        data=data,
        settings=options.parse_settings((), **log_flags),
        limits=limit or (),
        vary=vary or (),
        against=against,
        max_leaves=DEFAULT_MAX_LEAVES if max_leaves is None else max_leaves,
        success=success,
        names=names,
        episodes=episodes,
        minutes=DEFAULT_MINUTES if minutes is None else minutes,
        seed=seed,
        env_args=parse_env_args(env_arg, None),
        max_episode_steps=max_episode_steps,
        out=out,
        allow_import=allow_import,
    )
    files = [f"Page: {result.page}", *([f"Rules: {result.rules['file']}"] if result.rules else [])]
    return CommandResult(
        result.data, "\n".join([str(result), "", *files]), EXIT_OK if result.keeps_limits else EXIT_FAILED
    )
