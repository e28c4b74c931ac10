"""`whyrl train`. Its options are built from the declaration in `config.train_flags`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.cli.run_summary import train_and_summarize
from whyrl.config.train_flags import TRAIN_FLAGS, settings_from_flags
from whyrl.core.errors import InputError

_ALGORITHM_HELP = (
    "auto (the default, which chooses one), ppo, sac, dqn, attention-dqn, causal-ppo, muzero, "
    "alphazero, bc, iql, or your own as file.py:ALGORITHM."
)


@options.with_flags(*TRAIN_FLAGS, after="env_option")
def command(
    algorithm: Annotated[str | None, Argument(metavar="[ALGO]", help=_ALGORITHM_HELP)] = None,
    env: Annotated[str | None, Argument(metavar="[ENV]", help=options.ENV_HELP)] = None,
    env_option: Annotated[
        str | None,
        Option("--env", metavar="ENV", help="The same as ENV. With --data, it only scores the policy."),
    ] = None,
    **flags: Any,
) -> CommandResult:
    """Train an agent, in an environment or from a log.

    Settings come in layers, and later ones override earlier ones: defaults, the environment's preset, each
    -c file, --set, and the other flags. kaesve/muzero's ModelConfig files, --game and --run_name work too,
    and so do --episodes, --recall, --save_path and the other flags of the reference attention DQN.
    """
    from whyrl.training.launch.train import train

    is_env_only = env is None and algorithm is not None and not _is_algorithm(algorithm)
    if env_option and (env or is_env_only):
        raise InputError("Give the environment once: as an argument, or with --env.")
    return train_and_summarize(
        lambda: train(
            None if is_env_only else algorithm,
            algorithm if is_env_only else env or env_option,
            settings=settings_from_flags(flags),
            config=flags["config"] or (),
            out=flags["out"],
            run_name=flags["run_name"],
            resume=flags["resume"],
            ray=flags["ray"],
            allow_import=flags["allow_import"],
            progress=sys.stdout,
        )
    )


def _is_algorithm(name: str) -> bool:
    """Return whether the command's only argument names an algorithm, and not an environment."""
    from whyrl.agents.algorithm import Algorithm
    from whyrl.catalog.algorithms import ALGORITHMS, AUTO
    from whyrl.config import user_code

    if user_code.is_code_name(name) and name.rpartition(":")[2].isidentifier():  # not module:GymnasiumId-v0
        return isinstance(user_code.resolve(user_code.declare(name), expect=object), Algorithm)
    return name.lower() in (AUTO, *ALGORITHMS)
