"""One run on Ray: how well it learns, how collection scales, and how much the learner can take in.

python benchmarks/actors.py [learning-dqn|learning-sac|learning-alphazero|scaling|intake]...
"""

import contextlib
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from results_file import record_each_seed

import whyrl
from whyrl.training.experience import LocalSource

STEP_SECONDS = 0.02
LEARNING = {"dqn": "cartpole", "sac": "pendulum", "alphazero": "tictactoe"}
INTAKE = {"dqn": "CartPole-v1", "sac": "Pendulum-v1", "alphazero": "hex", "muzero": "tictactoe"}


class SlowCartPole(gymnasium.Wrapper):
    """CartPole whose step waits, as one does for a simulator in another program."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        """Wait, and then step."""
        time.sleep(STEP_SECONDS)
        return super().step(action)


@contextlib.contextmanager
def two_nodes() -> Iterator[str]:
    """Start a cluster of two nodes on loopback, and yield its address."""
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ["RAY_AUTH_MODE"] = "token"
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        cluster.shutdown()


def train(algorithm: str, env: Any, **options: Any) -> tuple[Any, list[dict[str, Any]]]:
    """Return a run, and its rows of metrics."""
    with tempfile.TemporaryDirectory() as folder:
        run = whyrl.train(algorithm, env, out=folder, progress=False, **options)
        return run, list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))


def learning(algorithm: str, seed: int) -> dict[str, Any]:
    """Return the scores of the same steps in one process and on two actors."""
    figures = {}
    with two_nodes() as address:
        for name, options in (("alone", {}), ("actors", {"ray": address, "actors": 2})):
            settings = {"baseline_steps": 0, "threads": 1} | ({"steps": 10_000} if algorithm == "sac" else {})
            run, rows = train(algorithm, LEARNING[algorithm], seed=seed, settings=settings, **options)
            evaluations = [row["eval_return"] for row in rows if "eval_return" in row]
            figures[name] = {
                "steps": run.steps,
                "score": round(run.mean_return, 3),
                "mean_evaluation": round(float(np.mean(evaluations)), 3),
                "mean_staleness": float(
                    np.mean([row.get("staleness", 0) for row in rows if "updates" in row])
                ),
            }
    return figures


def scaling(seed: int) -> dict[str, Any]:
    """Return the steps per second of 1 and of 16 actors, while DQN learns from 16 slow environments."""
    figures = {}
    with two_nodes() as address:
        for actors in (1, 16):
            settings = {"num_envs": 16, "workers": 0, "baseline_steps": 0, "learning_starts": 100}
            settings |= {
                "eval_every": 10**9,
                "eval_episodes": 1,
                "final_episodes": 1,
                "max_episode_steps": 50,
            }
            options = {"steps": 1280 * actors, "seed": seed, "ray": address, "actors": actors}
            _, rows = train("dqn", SlowCartPole, settings=settings, **options)
            rows = [row for row in rows if "updates" in row]
            first, last = rows[len(rows) // 5], rows[-1]  # The actors have started by then.
            rate = (last["step"] - first["step"]) / (last["train_seconds"] - first["train_seconds"])
            figures[str(actors)] = round(rate, 1)
    return figures


def intake(seed: int) -> dict[str, Any]:
    """Return the steps per second of the learner's work alone, and of collecting alone, in one process."""
    figures, collect = {}, LocalSource.collect
    for algorithm, env in INTAKE.items():
        times: list[tuple[float, float, int]] = []

        def timed(source: LocalSource, *arguments: Any, times: list = times) -> Any:
            start, rollout = time.perf_counter(), collect(source, *arguments)
            times.append((start, time.perf_counter(), source.steps))
            return rollout

        settings = {"threads": 1, "workers": 0, "baseline_steps": 0, "eval_every": 10**9}
        with mock.patch.object(LocalSource, "collect", timed):
            settings |= {"eval_episodes": 2, "final_episodes": 2}
            train(algorithm, env, minutes=0.25, seed=seed, settings=settings)
        start, end, steps = np.array(times[len(times) // 2 :]).T
        collecting, learning = (end - start)[1:].sum(), (start[1:] - end[:-1]).sum()
        rates = {
            "learner": (steps[-1] - steps[0]) / learning,
            "one_actor": (steps[-1] - steps[0]) / collecting,
        }
        figures[f"{algorithm} {env}"] = {name: round(rate) for name, rate in rates.items()}
    return figures


if __name__ == "__main__":
    tasks = {f"learning-{algorithm}": (partial(learning, algorithm), 3) for algorithm in LEARNING}
    record_each_seed("actors", tasks | {"scaling": (scaling, 1), "intake": (intake, 1)}, peers=("ray",))
