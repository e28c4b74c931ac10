"""`train-explain` and `test-explain`, as our `explain --fit-only` and `explain --interactive`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from whyrl.compat.causal_rl.flags import Parser, count
from whyrl.core.errors import InputError, notice

_OURS = {"train-explain": "explain --refit --fit-only", "test-explain": "explain --interactive"}


def rewrite(command: str, given: Sequence[str]) -> list[str]:
    flags, passed_on = _parser(command).parse_known_args(given)
    ours = _OURS[command].split()
    if command == "test-explain":
        ours += [f"--seed={flags.seed}"] * (flags.seed is not None)
        ours += [f"--picture={Path(flags.run, 'test-causal-chain.png')}"] * Path(flags.run).is_dir()
    else:
        if flags.explainer != "causal":
            notice("--explainer has no effect: every answer also says what the agent looked at.")
        if flags.data and Path(flags.data).name == "data-buffer":
            raise InputError(f"{flags.data} is another program's buffer. Give --data a CSV or NPZ log.")
        if flags.data and flags.n_sample:
            notice("--n-sample has no effect: the steps come from --data.")
        settings = {"steps": flags.n_sample, "model_updates": flags.n_batch, "model_seed": flags.seed}
        ours += [f"--set={key}={value}" for key, value in settings.items() if value is not None]
        ours += [f"--data={flags.data}"] * bool(flags.data)
    return [*ours, *passed_on, "--", flags.run]


def _parser(command: str) -> Parser:
    about = f"Runs `whyrl {_OURS[command]}`, whose flags may follow DIR too."
    parser = Parser(prog=f"whyrl {command}", description=about, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="DIR", help="a run folder")
    add("--seed", metavar="S")
    if command == "train-explain":
        add("--n-sample", type=count, metavar="N", help="transitions to collect")
        add("--n-batch", "--n-step", type=partial(count, least=0), metavar="N", help="updates of the fit")
        add("--data", metavar="FILE", help="logged transitions, as CSV or NPZ, in place of collecting")
        add("--explainer", choices=("causal", "baseline", "all"), default="causal", help="has no effect")
    return parser
