"""Training time to a score: whyrl's presets beside Stable-Baselines3 on RL Zoo's settings.

python benchmarks/time_to_score.py [TASK...] [--side sb3|whyrl|whyrl-on-gymnasium]...
"""

import argparse
from functools import partial
from statistics import median

from results_file import record, recorded
from tasks import TASKS

BENCHMARK = "time_to_score"
SIDES = ("sb3", "whyrl", "whyrl-on-gymnasium")


def measure(name: str, side: str, num_seeds: int | None) -> None:
    """Record one side's time to the goal for a task's first seeds, or for all of them."""
    task = TASKS[name]
    seeds = task.seeds[:num_seeds]
    if side == "sb3":
        import sb3_peer

        threads = sb3_peer.best_thread_count(partial(sb3_peer.build, name, 0))
        runs = [sb3_peer.time_to_goal(name, seed, threads) for seed in seeds]
    elif side == "whyrl" or task.whyrl_env != task.gymnasium_id:
        import whyrl_presets

        env = task.whyrl_env if side == "whyrl" else task.gymnasium_id
        runs = [whyrl_presets.time_to_goal(task, env, seed) for seed in seeds]
    else:
        return
    record(BENCHMARK, f"{name}/{side}", runs, peers=("stable-baselines3",))


def summarize(name: str) -> None:
    """Print each side's median time for a task, and its speed relative to Stable-Baselines3."""
    figures = recorded(BENCHMARK)
    sides = {side: figures[f"{name}/{side}"] for side in SIDES if f"{name}/{side}" in figures}
    medians = {side: median(run["seconds"] for run in runs) for side, runs in sides.items()}
    for side, runs in sides.items():
        arrived = sum(run["arrived"] for run in runs)
        ratio = f", {medians['sb3'] / medians[side]:.1f}x" if "sb3" in medians else ""
        print(f"{name:16} {side:19} {arrived} of {len(runs)} arrived, median {medians[side]:.2f} s{ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--side", action="append", choices=SIDES)
    parser.add_argument("--seeds", type=int, help="Run only this many of a task's seeds.")
    arguments = parser.parse_args()
    for task_name in arguments.tasks or TASKS:
        for side_name in arguments.side or SIDES:
            measure(task_name, side_name, arguments.seeds)
        summarize(task_name)
