"""Trains, resumes, evaluates and exports every algorithm on a GPU, and times each stage beside the CPU.

It needs the extras atari, games and onnx. `--gpu -1` puts the CPU on both sides, which checks this script
where there is no GPU. The runs are short: they show that each stage works, not how well an agent learns.
A stage that fails is recorded, the other cases go on, and the exit status is 1. Name cases to run only those.
"""

import argparse
import contextlib
import math
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from results_file import record
from safetensors.numpy import load_file

import whyrl
from whyrl.catalog.algorithms import ALGORITHMS


class Case(NamedTuple):
    """A short run of one algorithm."""

    algorithm: str
    env: str
    steps: int  # before the resume, which takes as many again
    settings: dict[str, Any]


_SHORT_GAMES = {"max_episode_steps": 100}
_SEARCH = {
    "num_envs": 32,
    "rollout_steps": 4,
    "updates_per_rollout": 4,
    "learning_starts": 128,
    "simulations": 8,
    "play_simulations": 8,
    "opponents": ["random"],
}
_REPLAY = {
    "num_envs": 8,
    "rollout_steps": 8,
    "updates_per_rollout": 4,
    "learning_starts": 256,
    "batch_size": 32,
    "buffer_size": 4096,
}
_MODEL = {
    "rollout_steps": 50,
    "learning_starts": 200,
    "model_updates": 50,
    "model_updates_after_discovery": 50,
}
CASES = {
    "ppo": Case("ppo", "cartpole", 4096, {}),
    "ppo-recurrent": Case(
        "ppo", "pendulum", 1024, {"rnn_hidden_size": 16, "num_envs": 8, "rollout_steps": 64}
    ),
    "dqn": Case("dqn", "cartpole", 2048, _REPLAY),
    "dqn-images": Case("dqn", "atari:breakout", 512, _REPLAY | _SHORT_GAMES),
    "attention-dqn": Case("attention-dqn", "acrobot", 1024, _REPLAY | _SHORT_GAMES),
    "causal-ppo": Case("causal-ppo", "cartpole", 400, _MODEL),
    "alphazero": Case("alphazero", "connect-four", 1024, _SEARCH),
    "muzero": Case("muzero", "tictactoe", 1024, _SEARCH),
}
assert {case.algorithm for case in CASES.values()} == set(ALGORITHMS), "Every algorithm needs a case."


def check(case: Case, gpu: int, folder: Path) -> dict[str, Any]:
    """Return each stage's seconds on one device, and the error if a stage failed."""
    stages: dict[str, Any] = {}

    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        stages["failed"], start = name, time.perf_counter()
        yield
        stages[name] = round(time.perf_counter() - start, 2)
        del stages["failed"]

    settings = case.settings | {"gpu": gpu, "eval_episodes": 2, "final_episodes": 2}
    try:
        with stage("train"), assert_uses_gpu(gpu):
            run = whyrl.train(
                case.algorithm,
                case.env,
                steps=case.steps,
                settings=settings,
                out=folder / "run",
                progress=False,
            )
        first = optimizer_steps(run)
        with stage("resume"), assert_uses_gpu(gpu):
            resumed = whyrl.resume(run, steps=2 * case.steps, progress=False)
            assert resumed.status == "finished"
            assert 0 < first < optimizer_steps(resumed), "The run should learn before and after the resume."
            assert gpu < 0 or not resumed.exact, "A run on a GPU must not call itself exact."
        with stage("evaluate"):
            opponent = "random" if "opponents" in settings else None
            assert math.isfinite(whyrl.evaluate(resumed, episodes=4, opponent=opponent).mean_return)
        with stage("export"):
            whyrl.export(resumed, folder / "policy.onnx")  # It checks the graph against the agent.
    except Exception as error:
        traceback.print_exc()
        stages["error"] = f"{type(error).__name__}: {error}"
    return stages


@contextlib.contextmanager
def assert_uses_gpu(gpu: int) -> Iterator[None]:
    """Assert that the block allocates memory on the GPU, if one is named."""
    if gpu < 0:
        yield
        return
    torch.cuda.reset_peak_memory_stats(gpu)
    before = torch.cuda.memory_allocated(gpu)
    yield
    assert torch.cuda.max_memory_allocated(gpu) > before, "Nothing was put on the GPU."


def optimizer_steps(run: whyrl.Run) -> float:
    """Return the number of optimizer steps in the run's checkpoint."""
    arrays = load_file(run.path / "checkpoint.safetensors")
    return sum(float(array) for name, array in arrays.items() if name.endswith("optimizer/steps"))


def main() -> None:
    """Run the cases that the command line names, and exit with status 1 if any failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--gpu", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.gpu >= torch.cuda.device_count():
        parser.error(
            f"PyTorch {torch.__version__} sees no GPU {arguments.gpu}. --gpu -1 compares the CPU with itself."
        )
    device = "CPU"
    if arguments.gpu >= 0:
        torch.cuda.init()
        device = torch.cuda.get_device_name(arguments.gpu)
    failed = []
    for name in arguments.cases:
        figures = {}
        # The first pass pays for imports and compiling, so that neither side does.
        for side, gpu in (("warm_up", arguments.gpu), ("cpu", -1), ("device", arguments.gpu)):
            with tempfile.TemporaryDirectory() as folder:
                figures[side] = check(CASES[name], gpu, Path(folder))
        record("gpu_check", f"{device}/{name}", figures)
        if any("error" in stages for stages in figures.values()):
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
