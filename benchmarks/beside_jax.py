"""PPO on CartPole beside a program wholly in JAX, and beside SBX. It needs an idle machine.

python benchmarks/beside_jax.py [solve|steady] [SIDE...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from results_file import record
from tasks import FIRST_SEED, report_seeds
from whyrl_runs import metric_rows

HERE = Path(__file__).parent
SIDES = ("whyrl", "jax", "sbx")
SCORE, GOAL = re.compile(r'(?:evaluation at .* steps|"score"): ([\d.]+)'), 475
WARM_UP_STEPS = 204_800  # the first call of jax_ppo.py, which loads its compiled program
WHYRL_FLAGS = {
    "solve": ["--stop-at-return=475", "--set=eval_every=2560", "--set=eval_episodes=10"],
    "steady": [
        *("--steps=1228800", "--set=hidden=[64, 64]", "--set=rollout_steps=128", "--set=batch_size=256"),
        *("--set=learning_rate=1e-3", "--set=eval_every=1e9"),
    ],
}


def whyrl_speeds(run: Path) -> dict[str, int]:
    """Return a run's steps per second after the warm-up, as the peers count them, and from its first step."""
    rows = [row for row in metric_rows(run, "steps_per_second") if row["step"] >= WARM_UP_STEPS]
    steps, seconds = (rows[-1][key] - rows[0][key] for key in ("step", "train_seconds"))
    whole_run = rows[-1]["step"] / rows[-1]["train_seconds"]
    return {"steps_per_second": round(steps / seconds), "with_warm_up": round(whole_run)}


def run(side: str, task: str, seed: int, caches: str) -> dict[str, Any]:
    """Run one side in a new process, and return its time to the goal or its steps per second.

    The clock runs from the start of the process until it prints an evaluation that reached the goal.
    """
    environ = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    environ |= {"NUMBA_CACHE_DIR": caches, "JAX_COMPILATION_CACHE_DIR": caches}
    environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    with tempfile.TemporaryDirectory() as out:
        if side == "whyrl":
            arguments = [
                "-m",
                "whyrl",
                "train",
                "ppo",
                "cartpole",
                f"--seed={seed}",
                f"--out={out}",
                "--json",
            ]
            arguments += WHYRL_FLAGS[task]
        else:
            arguments = [str(HERE / f"{side}_ppo.py"), task, str(seed)]
        start, solved = time.perf_counter(), None
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([sys.executable, "-u", *arguments], env=environ, text=True, **pipes) as process:
            for line in process.stdout:
                if solved is None and (match := SCORE.search(line)) and float(match[1]) >= GOAL:
                    solved = round(time.perf_counter() - start, 2)
                if line.startswith("{"):
                    result = json.loads(line)
        seconds = time.perf_counter() - start
        if (side, task) == ("whyrl", "steady"):
            return whyrl_speeds(Path(out))
    if task == "steady":
        return {"steps_per_second": round(result["steps_per_second"])}
    return {
        "solved": solved,
        "exited": round(seconds, 2),
        "steps": result["steps"],
        "score": round(result["mean_return" if side == "whyrl" else "score"], 1),
    }


def arithmetic_limit(size: int = 1024) -> dict[str, int]:
    """Return the steps per second at which the steady task's products would take all of every core.

    A step is one forward pass of each network, and then a forward and a backward pass in each epoch.
    """
    matrix = np.ones((size, size), np.float32)
    rate = 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=100))
    weights = sum(4 * 64 + 64 * 64 + 64 * outputs for outputs in (2, 1))
    return {"gflops": round(rate / 1e9), "steps_per_second": round(rate / (2 * weights * (1 + 3 * 4)))}


def measure(task: str, sides: list[str]) -> None:
    """Record a task for each side. The sides take turns, since a virtual machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        first = {side: run(side, "solve", FIRST_SEED, f"{folder}/{side}") for side in sides}
        runs = [
            {side: run(side, task, seed, f"{folder}/{side}") for side in sides} for seed in report_seeds(5)
        ]
    for side in sides:
        figures = {"runs": [each[side] for each in runs]}
        if task == "solve":
            figures["first_ever"] = first[side]
        record("beside_jax", f"{task}/{side}", figures, peers=("jax", "optax", "sbx-rl"))


if __name__ == "__main__":
    tasks = [name for name in sys.argv[1:] if name in WHYRL_FLAGS] or list(WHYRL_FLAGS)
    for name in tasks:
        measure(name, [side for side in sys.argv[1:] if side in SIDES] or list(SIDES))
    record("beside_jax", "limit", arithmetic_limit(), peers=("numpy",))
