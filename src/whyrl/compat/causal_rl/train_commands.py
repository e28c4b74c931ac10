"""`model-based`, `model-free` and `fitting`, as our `train causal-ppo`, `train ppo` and `discover --fit`."""

import argparse
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whyrl.compat.causal_rl.config import Config
from whyrl.compat.causal_rl.flags import Parser, count
from whyrl.compat.causal_rl.translation import ABLATIONS, Translation
from whyrl.compat.tables import known_keys, parse_table
from whyrl.config.files import parse_assignments, read_config
from whyrl.core.errors import InputError, notice
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import require_writable
from whyrl.runs.folder import RunFolder, require_plain_name

_OURS = {"model-based": "train causal-ppo", "model-free": "train ppo", "fitting": "discover --fit"}
_EPOCHS = 200
# Real steps in an epoch, without a config file.
_EPOCH_STEPS = {"cartpole": 800, "buildmarine": 128, "lunarlander": 2048}
_USUAL_EPOCH_STEPS = 1024


def rewrite(command: str, given: Sequence[str]) -> list[str]:
    flags, passed_on = _parser(command).parse_known_args(given)
    ours, unknown = parse_assignments(flags.set), list[str]()
    data = known_keys(Config, read_config(Path(flags.config)), unknown) if flags.config else {}
    translation = Translation(
        parse_table(Config, data, flags.config),
        command,
        ablation=getattr(flags, "ablation", None),
        epoch=_EPOCH_STEPS.get(flags.env.lower(), _USUAL_EPOCH_STEPS),
        ours=ours,
    )
    translation.tracker.report(flags.config, unknown)
    if translation.ablation == "offline" and "graph" not in ours:
        notice("offline finds no graph, so every edge is kept. Give one with --set graph=causal-graph.json.")
    settings = translation.tracker.settings
    settings |= _fitting(flags) if command == "fitting" else _training(flags, translation)
    folder = Path(flags.out) if flags.out else _folder(flags, command, translation.ablation)
    require_writable(folder, is_folder=True)
    print(_stand_ins(command, folder), file=sys.stderr if "--json" in passed_on else sys.stdout)
    assignments = [f"{key}={json.dumps(value)}" for key, value in settings.items() if key not in ours]
    return [
        *_OURS[command].split(),
        _environment(flags),
        f"--out={folder}",
        *(f"--set={assignment}" for assignment in (*assignments, *flags.set)),
        *passed_on,
    ]


def _parser(command: str) -> Parser:
    about = f"Runs `whyrl {_OURS[command]}`, whose flags may follow ENV too."
    parser = Parser(prog=f"whyrl {command}", description=about, allow_abbrev=False)
    add = parser.add_argument
    add("env", metavar="ENV", help="cartpole, lunarlander, buildmarine, aimtest, or any other")
    add("--config", "--cfg", "-c", metavar="FILE", help="in Yu, Ruan and Xing's format")
    add("--run-id", metavar="NAME", help=f"in experiments/ENV/{command}/ (default: the first free run-N)")
    add("--out", metavar="DIR", help="another folder for the run")
    add("--seed", metavar="S")
    add("--render", action="store_true", help="show an episode after each evaluation")
    add("--continuous", action="store_true", help="lunarlander with throttles")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="one of whyrl's settings")
    if command != "model-free":
        add("--ablation", type=str.lower, choices=ABLATIONS)
    if command == "fitting":
        add("--n-step", type=count, default=20, metavar="N", help="growing parts of the data (20)")
        add("--actor", metavar="AGENT", help="who collects (default: random actions)")
        add("--train-size", type=count, default=10_000, metavar="N", help="steps to learn from (10000)")
        add("--test-size", type=count, default=1000, metavar="N", help="steps to judge on (1000)")
        add("--n-batch", type=count, metavar="N", help="updates of each fit")
        add("--explore", type=float, metavar="P", help="the actor's share of random actions")
        add("--aim-thres", type=float, metavar="T", help="the least influence that counts")
    else:
        add("--n-step", type=count, metavar="N", help="epochs (default: as long as the preset)")
    if command == "model-free":
        add("--store-buffer", action="store_true", help="has no effect")
    return parser


def _environment(flags: argparse.Namespace) -> str:
    if flags.continuous and flags.env.lower() == "lunarlander":
        return "lunarlander-continuous"
    if flags.continuous:
        notice("--continuous has no effect: it is for lunarlander.")
    return flags.env


def _training(flags: argparse.Namespace, translation: Translation) -> dict[str, Any]:
    if getattr(flags, "store_buffer", False):
        notice("--store-buffer has no effect: train-explain collects an agent's steps anew.")
    from_file = translation.tracker.settings
    # A file that sets the pace of learning was written for their number of epochs.
    epochs = flags.n_step or ("rollout_steps" in from_file and _EPOCHS)
    steps = epochs and from_file.get("learning_starts", 0) + epochs * translation.epoch
    chosen = {"steps": steps, "seed": flags.seed, "render": flags.render}
    return {key: value for key, value in chosen.items() if value}


def _fitting(flags: argparse.Namespace) -> dict[str, Any]:
    if flags.render:
        notice("--render has no effect: fitting plays no episodes to show.")
    if flags.explore is not None and not flags.actor:
        notice("--explore has no effect: without --actor, every action is random.")
    if flags.actor and flags.actor.lower().endswith(".nn"):
        raise InputError(f"{flags.actor} is another program's network. Give --actor a run folder of whyrl's.")
    steps = flags.train_size + flags.test_size
    chosen = {
        "steps": steps,
        "held_out": flags.test_size / steps,
        "stages": flags.n_step,
        "seed": flags.seed,
        "agent": flags.actor,
        "explore": flags.explore,
        "model_updates": flags.n_batch,
        "salience": flags.aim_thres,
    }
    return {key: value for key, value in chosen.items() if value is not None}


def _folder(flags: argparse.Namespace, command: str, ablation: str | None) -> Path:
    env = Path(flags.env).name.replace(":", "-")
    parent = Path("experiments", env, f"{command}-{ablation}" if ablation else command)
    if flags.run_id is not None:
        return parent / require_plain_name(flags.run_id)
    return next(path for n in itertools.count(1) if not (path := parent / f"run-{n}").exists())


def _stand_ins(command: str, folder: Path) -> str:
    lines, files = [], CausalFiles(folder)
    if command != "fitting":
        lines.append(f"For actor.nn and critic.nn: {RunFolder(folder).latest_policy}")
    if command != "model-free":
        lines += [f"For every env-model-N.nn: {files.model}", f"The graph: {files.graph}"]
    return "\n".join(lines)
