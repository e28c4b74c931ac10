"""AlphaZero in games with chance, each trained on one core for a fixed time.

python benchmarks/dice_games.py [pig|backgammon|2048]...
"""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import njit
from results_file import record_each_seed

import whyrl

GOAL = 100


@njit(cache=True)
def pig_values() -> np.ndarray:
    """Return [2, own score, other score, turn total]: the chance to win by rolling, and by holding."""
    win, q = np.ones((GOAL, GOAL, 2 * GOAL)), np.zeros((2, GOAL, GOAL, GOAL))
    for total in range(2 * GOAL - 2, -1, -1):  # The sum of the scores never falls.
        for _ in range(200):
            for own in range(max(0, total - GOAL + 1), min(total, GOAL - 1) + 1):
                other = total - own
                for turn in range(GOAL - own - 1, -1, -1):
                    q[0, own, other, turn] = (
                        1 - win[other, own, 0] + win[own, other, turn + 2 : turn + 7].sum()
                    ) / 6
                    q[1, own, other, turn] = 1 - win[other, own + turn, 0]
                    win[own, other, turn] = max(
                        q[0, own, other, turn], q[1, own, other, turn] if turn else 0.0
                    )
    return q


@cache
def _rolls() -> np.ndarray:
    roll, hold = pig_values()
    return roll >= hold


def optimal_pig(observation: np.ndarray) -> int:
    """Return the optimal move, by value iteration: 0 to roll, and 1 to hold."""
    turn, *scores = observation[:-1].reshape(3, -1).argmax(1)
    own, other = scores[:: -1 if observation[-1] else 1]
    return int(own + turn >= GOAL or not _rolls()[own, other, turn])


def train_and_score(
    game: str, minutes: float, score: Callable[[Any], dict[str, Any]], seed: int
) -> dict[str, Any]:
    """Train with the defaults for so long, and return the figures that `score` gives of the run."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"threads": 1, "workers": 0}
        run = whyrl.train(
            "alphazero",
            f"openspiel:{game}",
            minutes=minutes,
            seed=seed,
            settings=settings,
            out=folder,
            progress=False,
        )
        return {"minutes": minutes, "steps": run.steps} | score(run)


def against(opponent: Any, games: int, run: Any) -> dict[str, Any]:
    """Return the share of games that a run wins, half of them from each seat."""
    result = whyrl.evaluate(run, opponent=opponent, episodes=games, seed=1000)
    return {
        "games": games,
        "wins": float((np.array(result.returns) > 0).mean()),
        "interval": (np.add(result.interval, 1) / 2).round(3).tolist(),
    }


def mean_score(run: Any) -> dict[str, Any]:
    """Return the mean score of fresh games."""
    result = whyrl.evaluate(run, episodes=100, seed=1000)
    return {"games": 100, "mean_score": result.mean_return, "interval": result.interval}


if __name__ == "__main__":
    tasks = {
        "pig": (partial(train_and_score, "pig", 10, partial(against, optimal_pig, 1000)), 1),
        "backgammon": (partial(train_and_score, "backgammon", 10, partial(against, "bot:mcts:100", 100)), 1),
        "2048": (partial(train_and_score, "2048", 60, mean_score), 1),
    }
    record_each_seed("dice_games", tasks, peers=("open-spiel",))
