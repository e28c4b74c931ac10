"""Learns from the logs of nine plants, and checks the verdicts on many players against the truth.

python benchmarks/offline_plants.py [reference-PLANT|learning-PLANT|verdicts-PLANT]...

The simulator only referees. The defaults were tuned on the plants in `plants.TUNED_ON`.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces
from plants import PLANTS, TUNED_ON, Plant, WithHistory
from results_file import record_each_seed

import whyrl
from whyrl.causal.logs.problem import read_problem
from whyrl.config.log_settings import LogSettings
from whyrl.data.logs.log import read_log
from whyrl.evaluation.offline.api import make_evaluator
from whyrl.evaluation.offline.players import make_window_player
from whyrl.nets.threads import training_threads

ROWS, NOISE, EPISODES, GAMMA = 40_000, 0.2, 100, 0.99
ONE_CORE = {"threads": 1, "workers": 0, "baseline_steps": 0}
Controller = Callable[[np.ndarray], Any]


def score(player: Any, plant: type[Plant]) -> float:
    """Return a player's mean return in the simulator."""
    return round(whyrl.evaluate(player, plant, episodes=EPISODES, seed=1000).mean_return, 1)


def true_value(player: Any, plant: type[Plant], noise: float = 0.0) -> float:
    """Return a player's discounted return in the simulator. Every player gets the same episodes."""
    with tempfile.TemporaryDirectory() as folder:
        path, steps = Path(folder, "steps.parquet"), EPISODES // 2 * plant.episode_steps
        rewards = pd.read_parquet(
            whyrl.record(player, plant, steps=steps, noise=noise, seed=1000, out=path).path
        ).reward
    return float(
        (rewards.to_numpy().reshape(-1, plant.episode_steps) @ GAMMA ** np.arange(plant.episode_steps)).mean()
    )


def reference(name: str, seed: int) -> dict[str, Any]:
    """Return the scores of agents that train in the simulator and see every action that is under way."""
    algorithms = {"ppo": 2_000_000} | (
        {"sac": 100_000} if isinstance(PLANTS[name].action_space, spaces.Box) else {}
    )
    scores = {}
    for algorithm, steps in algorithms.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = ONE_CORE | {"time_feature": None, "env_args": {"plant": name}}
            run = whyrl.train(
                algorithm, WithHistory, steps=steps, seed=seed, settings=settings, out=folder, progress=False
            )
            scores[algorithm] = round(whyrl.evaluate(run, episodes=EPISODES, seed=1000).mean_return, 1)
    return scores


def learning(name: str, seed: int) -> dict[str, Any]:
    """Return what `whyrl train auto --data` makes of a log, with the score and verdict of each attempt."""
    plant = PLANTS[name]
    with tempfile.TemporaryDirectory() as folder:
        log = whyrl.record(
            plant.controller, plant, steps=ROWS, noise=NOISE, seed=seed, out=Path(folder, "log.csv")
        )
        start = time.perf_counter()
        run = whyrl.train(data=log, seed=seed, out=Path(folder, "run"), progress=False)
        figures = {
            "seconds": round(time.perf_counter() - start),
            "chosen": whyrl.load(run).settings.algorithm,
        }
        figures |= {
            "logged": round(log.mean_return, 1),
            "controller": score(plant.controller, plant),
            "attempts": {},
        }
        logged_value = true_value(plant.controller, plant, NOISE)
        for path in (run.path, *run.path.glob("attempts/*")):
            verdict = (
                json.loads((path / "run.json").read_text())["estimate"]
                or whyrl.evaluate(path, data=log).to_dict()
            )
            figures["attempts"][whyrl.load(path).settings.algorithm] = {
                "score": score(path, plant)
            } | _judged(verdict, true_value(path, plant), logged_value)
        return figures


def variations(plant: type[Plant], rng: np.random.Generator) -> Iterator[tuple[str, Controller]]:
    """Yield the plant's controller as it is, and with its gains, its aim and its output changed."""
    env, space = plant(), plant.action_space
    readings = np.array([env.reset(seed=seed)[0] for seed in range(200)])
    mean, std = readings.mean(0), readings.std(0)

    def varied(
        observation: np.ndarray, *, gain: float = 1, bias: Any = 0, offset: Any = 0, top: float = np.inf
    ) -> Any:
        action = plant.controller(mean + gain * (observation - mean) + bias * std)
        if isinstance(space, spaces.Discrete):
            return int(min(max(action, offset, space.start), top))
        return np.clip(np.add(action, offset * (space.high - space.low)), space.low, space.high).tolist()

    yield "as it is", plant.controller
    if isinstance(space, spaces.Discrete):
        first, last, middle = space.start, space.start + space.n - 1, space.start + space.n // 2 + 1
        for low, high in ((first + 1, last), (first, last - 1), (first + 1, last - 1), (first + 1, middle)):
            yield f"from {low} to {high}", partial(varied, offset=low, top=high)
        for bias in (-1, -0.5, 0.5, 1):
            yield (
                f"from {first + 1}, biased by {bias}",
                partial(varied, bias=bias, offset=first + 1, top=middle),
            )
    else:
        for gain in (0.3, 1.5, 2.5, 4):
            yield f"gain {gain}", partial(varied, gain=gain)
        for offset in (-0.1, -0.05, 0.05, 0.1):
            yield f"offset {offset}", partial(varied, offset=offset)
    for index in range(3):
        yield f"random {index}", partial(varied, gain=rng.uniform(0.5, 3), bias=rng.normal(0, 0.7, len(mean)))


def verdicts(name: str, seed: int) -> dict[str, Any]:
    """Return the verdict on each variation of a controller, from as many rows as a learner keeps back."""
    plant = PLANTS[name]
    with tempfile.TemporaryDirectory() as folder, training_threads(1):
        log = whyrl.record(
            plant.controller, plant, steps=ROWS // 4, noise=NOISE, seed=seed, out=Path(folder, "log.csv")
        )
        # This is what `whyrl.evaluate` does, with one fit for all the players.
        problem = read_problem(read_log(log, LogSettings()), LogSettings().lags)
        evaluator, logged_value, players = (
            make_evaluator(problem, None, gamma=GAMMA, seed=0),
            true_value(plant.controller, plant, NOISE),
            {},
        )
        windows = evaluator.trajectories.windows(evaluator.steps)
        for label, controller in variations(plant, np.random.default_rng(seed)):
            player = make_window_player(
                partial(_on_row, controller), evaluator.trajectories.history, windows, lambda: None, 0
            )
            players[label] = _judged(
                evaluator.evaluate(player).to_dict(), true_value(controller, plant), logged_value
            )
    return {"players": players}


def _on_row(controller: Controller, row: dict[str, float]) -> Any:
    return controller(np.array(list(row.values())))


def _judged(evaluation: dict[str, Any], value: float, logged_value: float) -> dict[str, Any]:
    """Return a verdict beside the true gain. Gains are shares of the logged policy's return."""
    gains = np.subtract([evaluation["estimate"], *evaluation["interval"]], evaluation["logged_return"]) / abs(
        logged_value
    )
    true_gain = round((value - logged_value) / abs(logged_value), 3)
    return {
        "verdict": evaluation["verdict"],
        "true_gain": true_gain,
        "estimate_and_interval": gains.round(3).tolist(),
    }


if __name__ == "__main__":
    tasks = {}
    for part in (reference, learning, verdicts):
        for name in PLANTS:
            tasks[f"{part.__name__}-{name}"] = (
                partial(part, name),
                1 if part is reference or name in TUNED_ON else 2,
            )
    record_each_seed("offline_plants", tasks)
