import sys
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, run_command
from whyrl.cli.run_summary import summarize


def command(
    algorithm: Annotated[
        str | None,
        Argument(
            metavar="[ALGO]",
            help="ppo (the default), dqn, attention-dqn, causal-ppo, muzero, or alphazero (for games).",
        ),
    ] = None,
    env: Annotated[str | None, Argument(metavar="[ENV]", help=options.ENV_HELP)] = None,
    config: Annotated[
        list[str] | None,
        Option(
            "--config",
            "-c",
            metavar="FILE",
            help="Settings in JSON, TOML or YAML, or a run.json. Later files win.",
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="One setting; `whyrl list ALGO` shows them."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="A named preset, in place of the environment's own.")
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    steps: Annotated[
        int | None, Option(metavar="N", parser=options.whole_number, help="Environment steps to take.")
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="M", help="Time limit. Alone, schedules follow the clock.")
    ] = None,
    stop_at_return: Annotated[
        float | None, Option(metavar="R", help="End at the first evaluation that reaches R.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="The same seed gives the same run.  [default: 0]")
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="AGENT", help="Begin with this run's or policy's weights.")
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The run folder.  [default: runs/NAME]")] = None,
    run_name: Annotated[
        str | None, Option(metavar="NAME", help="[default: algorithm, environment and time]")
    ] = None,
    gpu: Annotated[int | None, Option(metavar="N", help="CUDA device.  [default: -1, the CPU]")] = None,
    debug: Annotated[bool, Option("--debug", help="Also log each loss term, and histograms.")] = False,
    lograte: Annotated[
        int | None, Option(metavar="N", help="Updates between debug logs.  [default: 100]")
    ] = None,
    render: Annotated[
        bool,
        Option(
            "--render", help="Show an episode after each evaluation, or record it if there is no display."
        ),
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="If --out holds this very run, go on with it, or find it finished.")
    ] = False,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Train an agent.

    Settings come in layers, of which later ones win: defaults, the environment's preset, each -c file,
    --set, and the other flags. kaesve/muzero's ModelConfig files, --game and --run_name work too, and so
    do --episodes, --recall, --save_path and the other flags of the reference attention DQN.
    """

    def work() -> CommandResult:
        from whyrl.catalog import ALGORITHMS
        from whyrl.training.train import train

        only_env = env is None and algorithm is not None and algorithm.lower() not in ALGORITHMS
        flags = {
            "preset": preset,
            "gpu": gpu,
            "lograte": lograte,
            "debug": debug or None,
            "render": render or None,
        }
        return summarize(
            lambda: train(
                *((None, algorithm) if only_env else (algorithm, env)),
                settings=options.assignments(set_)
                | {key: value for key, value in flags.items() if value is not None},
                config=config or (),
                env_args=options.env_arguments(env_arg, boardsize) or None,
                steps=steps,
                minutes=minutes,
                seed=seed,
                stop_at_return=stop_at_return,
                start_from=start_from,
                out=out,
                run_name=run_name,
                resume=resume,
                allow_import=allow_import,
                progress=sys.stdout,
            )
        )

    run_command(work, as_json=as_json)
