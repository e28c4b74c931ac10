"""Rewrites `model-based`, `model-free` and `fitting` as `whyrl train` and `whyrl discover`."""

import argparse
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whyrl.compat.causal_rl.config import Config
from whyrl.compat.causal_rl.flags import Parser
from whyrl.compat.causal_rl.translation import ABLATIONS, Translation
from whyrl.compat.tables import known_keys, parse_table
from whyrl.config.files import parse_assignments, read_config
from whyrl.core.errors import InputError, notice
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import require_writable
from whyrl.runs.folder import RunFolder, require_plain_name

_WHYRL_COMMANDS = {"model-based": "train causal-ppo", "model-free": "train ppo", "fitting": "discover --fit"}
_DEFAULT_EPOCHS = 200
# The original's real environment steps per epoch, where a config file does not say.
_EPOCH_STEPS = {"cartpole": 800, "buildmarine": 128, "lunarlander": 2048}
_DEFAULT_EPOCH_STEPS = 1024


def rewrite(command: str, argv: Sequence[str]) -> list[str]:
    """Return the whyrl command line for `command`. Flags that the original lacks are passed on."""
    flags, other_arguments = _parser(command).parse_known_args(argv)
    overrides = parse_assignments(flags.set)
    unknown: list[str] = []
    data = known_keys(Config, read_config(Path(flags.config)), unknown) if flags.config else {}
    translation = Translation(
        parse_table(Config, data, flags.config),
        command,
        ablation=flags.ablation,
        epoch_steps=_EPOCH_STEPS.get(flags.env.lower(), _DEFAULT_EPOCH_STEPS),
        overrides=overrides,
    )
    translation.tracker.report(flags.config, unknown)
    if translation.ablation == "offline" and "graph" not in overrides:
        notice("offline finds no graph, so every edge is kept. Give one with --set graph=causal-graph.json.")
    settings = translation.tracker.settings
    settings |= _fitting_settings(flags) if command == "fitting" else _training_settings(flags, translation)
    folder = Path(flags.out) if flags.out else _default_folder(flags, command, translation.ablation)
    require_writable(folder, is_folder=True)
    print(_describe_outputs(command, folder), file=sys.stderr if "--json" in other_arguments else sys.stdout)
    assignments = [f"{key}={json.dumps(value)}" for key, value in settings.items() if key not in overrides]
    return [
        *_WHYRL_COMMANDS[command].split(),
        _environment(flags),
        f"--out={folder}",
        *(f"--set={assignment}" for assignment in (*assignments, *flags.set)),
        *other_arguments,
    ]


def _parser(command: str) -> Parser:
    description = f"Runs `whyrl {_WHYRL_COMMANDS[command]}`, whose flags may follow ENV too."
    parser = Parser(prog=f"whyrl {command}", description=description, allow_abbrev=False)
    parser.set_defaults(ablation=None, store_buffer=False)
    add = parser.add_argument
    add("env", metavar="ENV", help="cartpole, lunarlander, buildmarine, aimtest, or any other")
    add("--config", "--cfg", "-c", metavar="FILE", help="a config file in Yu, Ruan and Xing's format")
    add("--run-id", metavar="NAME", help=f"a folder in experiments/ENV/{command}/ (default: the next run-N)")
    add("--out", metavar="DIR", help="another folder for the run")
    add("--seed", metavar="S")
    add("--render", action="store_true", help="show an episode after each evaluation")
    add("--continuous", action="store_true", help="use lunarlander's continuous actions")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="one of whyrl's settings")
    if command != "model-free":
        add("--ablation", type=str.lower, choices=ABLATIONS)
    if command == "fitting":
        parser.add_count("--n-step", default=20, help="how many fits, each on more of the data (20)")
        add("--actor", metavar="AGENT", help="the policy that collects the data (default: random actions)")
        parser.add_count("--train-size", default=10_000, help="transitions to train on (10000)")
        parser.add_count("--test-size", default=1000, help="held-out transitions to test on (1000)")
        parser.add_count("--n-batch", help="gradient steps in each fit")
        add("--explore", type=float, metavar="P", help="the probability that the actor acts at random")
        add("--aim-thres", type=float, metavar="T", help="the smallest influence of a parent that counts")
    else:
        parser.add_count("--n-step", help="epochs (default: as long as the preset)")
    if command == "model-free":
        add("--store-buffer", action="store_true", help="has no effect")
    return parser


def _environment(flags: argparse.Namespace) -> str:
    if flags.continuous and flags.env.lower() == "lunarlander":
        return "lunarlander-continuous"
    if flags.continuous:
        notice("--continuous has no effect: it is for lunarlander.")
    return flags.env


def _training_settings(flags: argparse.Namespace, translation: Translation) -> dict[str, Any]:
    if flags.store_buffer:
        notice("--store-buffer has no effect: train-explain collects an agent's steps anew.")
    from_file = translation.tracker.settings
    epochs = flags.n_step
    if not epochs and "rollout_steps" in from_file:
        epochs = _DEFAULT_EPOCHS  # A file that sets the steps per epoch was written for this many of them.
    steps = from_file.get("learning_starts", 0) + epochs * translation.epoch_steps if epochs else None
    settings = {"steps": steps, "seed": flags.seed, "render": flags.render}
    return {key: value for key, value in settings.items() if value}


def _fitting_settings(flags: argparse.Namespace) -> dict[str, Any]:
    if flags.render:
        notice("--render has no effect: fitting plays no episodes to show.")
    if flags.explore is not None and not flags.actor:
        notice("--explore has no effect: without --actor, every action is random.")
    if flags.actor and flags.actor.lower().endswith(".nn"):
        raise InputError(f"{flags.actor} is another program's network. Give --actor a run folder of whyrl's.")
    steps = flags.train_size + flags.test_size
    settings = {
        "steps": steps,
        "held_out": flags.test_size / steps,
        "stages": flags.n_step,
        "seed": flags.seed,
        "agent": flags.actor,
        "explore": flags.explore,
        "model_updates": flags.n_batch,
        "salience": flags.aim_thres,
    }
    return {key: value for key, value in settings.items() if value is not None}


def _default_folder(flags: argparse.Namespace, command: str, ablation: str | None) -> Path:
    """Return the folder in which the original program would put this run."""
    env = Path(flags.env).name.replace(":", "-")
    parent = Path("experiments", env, f"{command}-{ablation}" if ablation else command)
    if flags.run_id is not None:
        return parent / require_plain_name(flags.run_id)
    candidates = (parent / f"run-{number}" for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _describe_outputs(command: str, folder: Path) -> str:
    """Return lines that say which of whyrl's files take the place of the original program's."""
    lines = []
    if command != "fitting":
        lines.append(f"For actor.nn and critic.nn: {RunFolder(folder).latest_policy}")
    if command != "model-free":
        files = CausalFiles(folder)
        lines += [f"For every env-model-N.nn: {files.model}", f"The graph: {files.graph}"]
    return "\n".join(lines)
