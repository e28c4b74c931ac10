"""A test of causal discovery (Yu, Ruan and Xing 2023). All drifts upward together, and there is no reward."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env

TIME_LIMIT, LAST_TIME = 100, 1000
_NOISE = np.array([1, 1, 1, 0.5, 0])

TRUE_GRAPH = {
    "x1'": ["x1"],
    "x2'": ["action", "x1", "x2"],
    "x3'": ["action", "x1", "x2", "x3"],
    "x4'": ["x3", "x4"],
    "t'": ["action", "t"],
}
_ALWAYS = {"x1'": ["x1"], "x2'": ["x2"], "x3'": ["x3"], "x4'": ["x3", "x4"], "t'": ["t"]}
TRUE_INFLUENCES = {
    "action=0": _ALWAYS | {"x2'": ["x1"], "x3'": ["x1", "x3"]},
    "action=1": _ALWAYS | {"x3'": ["x2", "x3"]},
    "action=2": _ALWAYS,
    "action=3": _ALWAYS,
}


class AimTest(gymnasium.Env):
    variables = Variables(["x1", "x2", "x3", "x4", "t"], rewards={}, ends=lambda next_t: next_t >= LAST_TIME)

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float64)
        self.action_space = spaces.Discrete(4)
        self.state = np.zeros(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.normal([10, 20, 0, 15, 0], [1, 1, 0, 1, 0])
        return self.state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        x1, x2, x3, x4, time = self.state.tolist()
        means = [
            x1 + 1,
            x1 if action == 0 else x2,
            x3 + (x1, x2, 5, 10)[action],
            0.1 * x3 + 0.9 * x4,
            time + (10, 20, 5, 5)[action],
        ]
        self.state = means + _NOISE * self.np_random.standard_normal(5)
        return self.state, 0.0, bool(self.state[4] >= LAST_TIME), False, {}


def accuracies(
    graph: Mapping[str, list[str]], influences: Mapping[str, Mapping[str, list[str]]]
) -> dict[str, float]:
    """The share of right answers: of the graph's 30 cells, and the action influence model's 100."""

    def wrong(found: Mapping[str, list[str]], true: Mapping[str, list[str]]) -> int:
        return sum(len(set(found.get(child, ())) ^ set(parents)) for child, parents in true.items())

    mistakes = sum(wrong(influences.get(action, {}), true) for action, true in TRUE_INFLUENCES.items())
    return {"graph_accuracy": 1 - wrong(graph, TRUE_GRAPH) / 30, "influence_accuracy": 1 - mistakes / 100}


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    return EnvFactory(name, AimTest, args, max_episode_steps or TIME_LIMIT, vectorize=vectorize_gym_env)
