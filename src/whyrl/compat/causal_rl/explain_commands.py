"""Rewrites `train-explain` and `test-explain` as `whyrl explain --fit-only` and `--interactive`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from whyrl.compat.causal_rl.flags import Parser
from whyrl.core.errors import InputError, notice

_WHYRL_COMMANDS = {
    "train-explain": "explain --refit --fit-only",
    "test-explain": "explain --interactive --method=model",
}


def rewrite(command: str, argv: Sequence[str]) -> list[str]:
    """Return the whyrl command line for `command`. Flags that the original lacks are passed on."""
    flags, other_arguments = _parser(command).parse_known_args(argv)
    translated = _test_explain_flags(flags) if command == "test-explain" else _train_explain_flags(flags)
    return [*_WHYRL_COMMANDS[command].split(), *translated, *other_arguments, "--", flags.run]


def _test_explain_flags(flags: argparse.Namespace) -> list[str]:
    translated = []
    if flags.seed is not None:
        translated.append(f"--seed={flags.seed}")
    if Path(flags.run).is_dir():
        translated.append(f"--picture={Path(flags.run, 'test-causal-chain.png')}")
    return translated


def _train_explain_flags(flags: argparse.Namespace) -> list[str]:
    if flags.explainer != "causal":
        notice("--explainer has no effect: every answer also says what the agent looked at.")
    if flags.data and Path(flags.data).name == "data-buffer":
        raise InputError(f"{flags.data} is another program's buffer. Give --data a CSV or NPZ log.")
    if flags.data and flags.n_sample:
        notice("--n-sample has no effect: the steps come from --data.")
    settings = {"steps": flags.n_sample, "model_updates": flags.n_batch, "model_seed": flags.seed}
    translated = [f"--set={key}={value}" for key, value in settings.items() if value is not None]
    if flags.data:
        translated.append(f"--data={flags.data}")
    return translated


def _parser(command: str) -> Parser:
    description = f"Runs `whyrl {_WHYRL_COMMANDS[command]}`, whose flags may follow DIR too."
    parser = Parser(prog=f"whyrl {command}", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="DIR", help="a run folder")
    add("--seed", metavar="S")
    if command == "train-explain":
        parser.add_count("--n-sample", help="transitions to collect")
        parser.add_count("--n-batch", "--n-step", minimum=0, help="gradient steps for the world model")
        add("--data", metavar="FILE", help="logged transitions, as CSV or NPZ, in place of collecting")
        add("--explainer", choices=("causal", "baseline", "all"), default="causal", help="has no effect")
    return parser
