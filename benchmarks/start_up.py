"""Seconds from starting the command to its help, to its first step, and to its exit after SIGTERM."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from results_file import record

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Bytecode is one of the caches.
WHYRL = str(Path(sys.executable).with_name("whyrl"))


def help_seconds() -> float:
    """Return the seconds that `whyrl --help` takes."""
    start = time.perf_counter()
    subprocess.run([WHYRL, "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def train_seconds(algorithm: str, *, until: str, cold: bool = False) -> float:
    """Return the seconds from the start to the first step, or from SIGTERM to the exit.

    The first step is timed by the first line of progress, which is printed just after it.
    """
    with tempfile.TemporaryDirectory() as folder:
        command = [WHYRL, "train", algorithm, "cartpole", "--steps", "1e8", "--out", f"{folder}/run"]
        environ = os.environ | ({"NUMBA_CACHE_DIR": f"{folder}/cache"} if cold else {})
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environ
        ) as process:
            next(line for line in process.stdout if "steps/s" in line)
            first_step = time.perf_counter() - start
            time.sleep(2)
            start = time.perf_counter()
            process.terminate()
            process.communicate()
        return first_step if until == "first step" else time.perf_counter() - start


def record_seconds(name: str, measure: Callable[[], float], repeats: int = 5) -> None:
    """Repeat a measurement, and record its seconds and their median."""
    seconds = [round(measure(), 3) for _ in range(repeats)]
    record("start_up", name, {"seconds": seconds, "median": median(seconds)})


if __name__ == "__main__":
    record_seconds("help", help_seconds)
    for name in ("ppo", "dqn"):
        train_seconds(name, until="first step")  # warms the caches
        record_seconds(f"{name}/first_step", partial(train_seconds, name, until="first step"))
        record_seconds(f"{name}/exit_after_sigterm", partial(train_seconds, name, until="exit"), repeats=3)
    record_seconds(
        "ppo/first_step_ever", partial(train_seconds, "ppo", until="first step", cold=True), repeats=1
    )
