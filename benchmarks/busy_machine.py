"""How much slower default runs are on two cores when another process holds one of them (Linux).

Each case runs alone, beside a busy process that the system may move, and beside one that is pinned to a core.
The busy process starts 0.2 seconds into the work. Start-up is not timed, since it takes one core and would
hide the slowdown. With `--unmonitored`, the same is measured with whyrl's contention monitor switched off.
Name cases to run only those.
"""

import argparse
import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

# Before PyTorch loads, so that it finds a machine of two cores with nothing set.
CORES = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, CORES)
for variable in ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "WHYRL_CORES"):
    os.environ.pop(variable, None)

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
from results_file import record  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402

import whyrl  # noqa: E402

REPEATS = 3
LOADS = {"alone": None, "beside_a_free_process": CORES, "beside_a_pinned_process": CORES[:1]}
Result = tuple[float, str]  # seconds, and a digest of the learned weights


class RandomImages(gymnasium.Env):
    """Images with no two patches alike, so that the network uses PyTorch's convolutions."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, side: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        """Start an episode of 20 steps."""
        super().reset(seed=seed)
        self.steps = 0
        return self._image(), {}

    def step(self, action: int) -> tuple:
        """Return a new random image, and a reward of 1 for action 0."""
        self.steps += 1
        return self._image(), float(action == 0), self.steps == 20, False, {}

    def _image(self) -> np.ndarray:
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


class Chain(gymnasium.Env):
    """Twenty variables that each follow their neighbour, which is enough for a fit to use every core."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (20,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        """Start an episode of 20 steps from a random state."""
        super().reset(seed=seed)
        self.steps, self.state = 0, self.np_random.standard_normal(20, np.float32)
        return self.state, {}

    def step(self, action: int) -> tuple:
        """Move the first variable by the action, and each other variable by the one before it."""
        self.steps += 1
        self.state = 0.5 * self.state + 0.4 * np.tanh(np.float32([action - 0.5, *self.state[:-1]]))
        return self.state, -float(self.state[1] ** 2), self.steps == 20, False, {}


def chain_policy(observation: np.ndarray) -> int:
    """Return the action that moves the first variable of `Chain` towards zero."""
    return int(observation[0] < 0)


def train(env: Any, steps: int, settings: dict, folder: Path, **env_args: int) -> Result:
    """Train PPO, and return the seconds taken and a digest of the weights."""
    settings = settings | {"eval_episodes": 2, "final_episodes": 2}
    run = whyrl.train(
        "ppo", env, steps=steps, env_args=env_args, settings=settings, out=folder / "run", progress=False
    )
    return run.train_seconds, digest(folder)


def fit(folder: Path) -> Result:
    """Fit the world model for an explanation, and return the seconds taken and a digest of the weights."""
    settings = {"steps": 2000, "model_updates": 60, "model_folder": str(folder), "draws": 2}
    start = time.perf_counter()
    whyrl.explain(chain_policy, Chain, step=0, method="model", settings=settings, progress=False)
    return time.perf_counter() - start, digest(folder)


def digest(folder: Path) -> str:
    """Return a hash of all the weights that are saved under `folder`."""
    files = [file for file in sorted(folder.rglob("*.safetensors")) if file.stem != "checkpoint"]
    arrays = [array for file in files for _, array in sorted(load_file(file).items())]
    assert arrays, "Nothing was learned."
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


CASES: dict[str, Callable[[Path], Result]] = {
    "wide_mlp": partial(train, "cartpole", 4096, {"hidden": [512, 512], "batch_size": 256}),
    "images_84x84": partial(train, RandomImages, 512, {}, side=84),
    "images_10x10": partial(train, RandomImages, 2048, {}, side=10),
    "explain_fit": fit,
}


@contextlib.contextmanager
def busy_process(cores: list[int] | None) -> Iterator[None]:
    """Run a process that spins on `cores` during the block, or none if `cores` is None."""
    if cores is None:
        yield
        return
    code = f"import os, time\nos.sched_setaffinity(0, {cores})\ntime.sleep(0.2)\n"
    code += f"while os.getppid() == {os.getpid()}: sum(range(10_000))"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def run_case(case: str, cores: list[int] | None) -> Result:
    """Run a case once, beside a busy process on `cores`."""
    with tempfile.TemporaryDirectory() as folder, busy_process(cores):
        return CASES[case](Path(folder))


def measure(case: str, repeats: int) -> dict[str, Any]:
    """Return a case's seconds and slowdown under each load, and whether the weights were always the same."""
    run_case(case, None)  # compiles and imports
    rounds = [{load: run_case(case, cores) for load, cores in LOADS.items()} for _ in range(repeats)]
    seconds = {load: [round(results[load][0], 2) for results in rounds] for load in LOADS}
    slowdown = {load: round(median(seconds[load]) / median(seconds["alone"]), 2) for load in list(LOADS)[1:]}
    digests = {weights for results in rounds for _, weights in results.values()}
    return {"seconds": seconds, "slowdown": slowdown, "same_weights": len(digests) == 1}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--unmonitored", action="store_true")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    arguments = parser.parse_args()
    switched_off = mock.patch("whyrl.nets.threads.monitoring_contention", contextlib.nullcontext)
    with switched_off if arguments.unmonitored else contextlib.nullcontext():
        for name in arguments.cases:
            entry = f"{name}/unmonitored" if arguments.unmonitored else name
            record("busy_machine", entry, measure(name, arguments.repeats))
