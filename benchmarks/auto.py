"""`whyrl train ENV --minutes M` with no settings, on environments that nothing was tuned on.

python benchmarks/auto.py [TASK...] [--side whyrl|sb3] [--seed N]...

A run records how many cores it could use, so `taskset` can give two runs a core each. A repeated run is added
to the results and replaces nothing, so that no try is lost.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from held_out import HELD_OUT
from results_file import record, recorded
from tasks import report_seeds
from whyrl_runs import measure_training, metric_rows

from whyrl.system.cpu import usable_cores

BENCHMARK = "auto"


def ours(name: str, seed: int) -> dict[str, Any]:
    """Train with no settings, and return the final score of the policy that `whyrl.load` gives."""
    env, minutes = HELD_OUT[name]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        cost = measure_training([env, f"--minutes={minutes}", f"--seed={seed}"], out)
        run = json.loads((out / "run.json").read_text())
        curve = {row["step"]: round(row["eval_return"], 2) for row in metric_rows(out, "eval_return")}
        return cost | {
            "algorithm": run["settings"]["algorithm"],
            "attempts": 1 + len(list(out.glob("attempts/*/run.json"))),
            "score": round(run["mean_return"], 3),
            "episodes": run["episodes"],
            "success_rate": run["success_rate"],
            "evaluations": curve,
        }


def theirs(name: str, seed: int) -> dict[str, Any]:
    """Train Stable-Baselines3 for the same time, and return the score of its best policy."""
    import sb3_held_out

    return sb3_held_out.train_and_score(name, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(HELD_OUT))
    parser.add_argument("--side", choices=("whyrl", "sb3"), default="whyrl")
    parser.add_argument("--seed", action="append", type=int)
    arguments = parser.parse_args()
    measure = ours if arguments.side == "whyrl" else theirs
    for run_seed in arguments.seed or report_seeds(3):
        for task in arguments.tasks or HELD_OUT:
            key = f"{task}/{arguments.side}"
            figures = {"seed": run_seed, "cores": usable_cores()} | measure(task, run_seed)
            record(BENCHMARK, key, [*recorded(BENCHMARK).get(key, []), figures], peers=("mujoco",))
