"""PPO on CartPole beside a program wholly in JAX, and beside SBX. It needs an idle machine.

python benchmarks/beside_jax.py [SIDE...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from results_file import record
from tasks import FIRST_SEED

HERE = Path(__file__).parent
SCORE, GOAL = re.compile(r'(?:evaluation at .* steps|"score"): ([\d.]+)'), 475
OURS = {
    "solve": ["--stop-at-return=475", "--set=eval_every=2560"],
    "steady": [
        *("--steps=1024000", "--set=hidden=[64, 64]", "--set=rollout_steps=128", "--set=batch_size=256"),
        *("--set=learning_rate=1e-3", "--set=eval_every=1e9"),
    ],
}


def run(side: str, task: str, seed: int, caches: str) -> dict[str, Any]:
    """Run one side in a new process, and return its time to the goal or its steps per second.

    The clock runs from the start of the process until it prints an evaluation that reached the goal.
    """
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    variables |= {"NUMBA_CACHE_DIR": caches, "JAX_COMPILATION_CACHE_DIR": caches}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    with tempfile.TemporaryDirectory() as out:
        ours = [
            "-m",
            "whyrl",
            "train",
            "ppo",
            "cartpole",
            f"--seed={seed}",
            f"--out={out}",
            "--json",
            *OURS[task],
        ]
        words = ours if side == "whyrl" else [str(HERE / f"{side}_ppo.py"), task, str(seed)]
        began, solved = time.perf_counter(), None
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([sys.executable, "-u", *words], env=variables, text=True, **pipes) as process:
            for line in process.stdout:
                if solved is None and (said := SCORE.search(line)) and float(said[1]) >= GOAL:
                    solved = round(time.perf_counter() - began, 2)
                if line.startswith("{"):
                    found = json.loads(line)
        seconds = time.perf_counter() - began
    if side == "whyrl":
        found |= {"score": found["mean_return"], "steps_per_second": found["steps"] / found["train_seconds"]}
    if task == "steady":
        return {"steps_per_second": round(found["steps_per_second"])}
    return {
        "solved": solved,
        "exited": round(seconds, 2),
        "steps": found["steps"],
        "score": round(found["score"], 1),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ("whyrl", "jax", "sbx"):
        with tempfile.TemporaryDirectory() as folder:
            figures = {
                "first_ever": run(name, "solve", FIRST_SEED, folder),
                "solve": [run(name, "solve", seed, folder) for seed in range(FIRST_SEED, FIRST_SEED + 5)],
                "steady": [run(name, "steady", seed, folder) for seed in range(FIRST_SEED, FIRST_SEED + 3)],
            }
        record("beside_jax", name, figures, peers=("jax", "optax", "sbx-rl"))
