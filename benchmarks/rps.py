"""Attention DQN against OpenSpiel's 43 bots. Each scored task trains in runs/ on one thread.

python benchmarks/rps.py [TASK...]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from results_file import record
from tasks import FIRST_SEED
from whyrl_runs import measure_training

import whyrl

HELD_OUT = (
    *("marble", "granite", "piedra", "sweetrock", "halbot"),
    *("russrocker4", "boom", "driftbot", "switchalot", "predbot"),
)
EPISODES, ABLATION_EPISODES = 200, 30
PLAYERS = {"zoo": "zoo:rps", "greenberg": "bot:greenberg"}
TRAINING = {
    "default": [],
    "held-out": ["--minutes=15", f"--env-arg=bots={','.join(f'-{bot}' for bot in HELD_OUT)}"],
    "classic": ["--preset=classic"],
    "ablations/all": ["--minutes=10"],
    "ablations/no-opponent-head": ["--minutes=10", "--set=opponent_head=false"],
    "ablations/no-predictors": ["--minutes=10", "--set=predictors=false"],
    "ablations/no-attention": ["--minutes=10", "--set=heads=0"],
}


def score(player: str | Path, task: str) -> dict[str, Any]:
    """Evaluate a player against the task's bots, and return the population metrics and each bot's mean."""
    episodes = ABLATION_EPISODES if task.startswith("ablations/") else EPISODES
    pool = list(HELD_OUT) if task == "held-out" else "all"
    start = time.perf_counter()
    result = whyrl.evaluate(player, "rps", env_args={"bots": pool}, episodes=episodes, seed=FIRST_SEED)
    assert result.population is not None
    figures = {"episodes": episodes, "scoring_seconds": round(time.perf_counter() - start)}
    bots = {name: round(figure["value"], 1) for name, figure in result.population["bots"].items()}
    return figures | result.population | {"bots": bots}


def throughput() -> dict[str, float]:
    """Return the training speed of the unchanged preset. It needs an idle machine."""
    with tempfile.TemporaryDirectory() as out:
        command = ["attention-dqn", "rps", f"--seed={FIRST_SEED}", "--steps=600000", "--set=eval_episodes=1"]
        figures = measure_training(command, Path(out))
    return figures | {"throws_per_second": round(figures["steps"] / figures["train_seconds"])}


if __name__ == "__main__":
    for task in sys.argv[1:] or [*PLAYERS, "throughput", *TRAINING]:
        if task in PLAYERS:
            figures = score(PLAYERS[task], task)
        elif task == "throughput":
            figures = throughput()
        else:
            folder = Path("runs", f"benchmark-rps-{task.replace('/', '-')}")
            command = ["attention-dqn", "rps", f"--seed={FIRST_SEED}", "--set=threads=1", *TRAINING[task]]
            figures = {"seed": FIRST_SEED, **measure_training(command, folder), **score(folder, task)}
        record("rps", task, figures, peers=("open-spiel",))
