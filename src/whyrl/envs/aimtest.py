"""AimTest, a benchmark of causal discovery with a known graph (Yu, Ruan and Xing 2023)."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env

TIME_LIMIT, LAST_TIME = 100, 1000
_NOISE_STD = np.array([1, 1, 1, 0.5, 0])

# Each next-step variable, and its parents.
TRUE_GRAPH = {
    "x1'": ["x1"],
    "x2'": ["action", "x1", "x2"],
    "x3'": ["action", "x1", "x2", "x3"],
    "x4'": ["x3", "x4"],
    "t'": ["action", "t"],
}
_DEFAULT_INFLUENCES = {"x1'": ["x1"], "x2'": ["x2"], "x3'": ["x3"], "x4'": ["x3", "x4"], "t'": ["t"]}
# The action influence model: the parents under each action.
TRUE_INFLUENCES = {
    "action=0": _DEFAULT_INFLUENCES | {"x2'": ["x1"], "x3'": ["x1", "x3"]},
    "action=1": _DEFAULT_INFLUENCES | {"x3'": ["x2", "x3"]},
    "action=2": _DEFAULT_INFLUENCES,
    "action=3": _DEFAULT_INFLUENCES,
}


class AimTest(gymnasium.Env):
    """Five variables that all drift upward, so they correlate without all being causes. It has no reward."""

    variables = Variables(["x1", "x2", "x3", "x4", "t"], rewards={}, ends=lambda next_t: next_t >= LAST_TIME)

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float64)
        self.action_space = spaces.Discrete(4)
        self.state = np.zeros(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode from a random state."""
        super().reset(seed=seed)
        self.state = self.np_random.normal([10, 20, 0, 15, 0], [1, 1, 0, 1, 0])
        return self.state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Sample the next state from the structural equations of `action`."""
        x1, x2, x3, x4, time = self.state.tolist()
        means = [
            x1 + 1,
            x1 if action == 0 else x2,
            x3 + (x1, x2, 5, 10)[action],
            0.1 * x3 + 0.9 * x4,
            time + (10, 20, 5, 5)[action],
        ]
        self.state = means + _NOISE_STD * self.np_random.standard_normal(5)
        return self.state, 0.0, bool(self.state[4] >= LAST_TIME), False, {}


def accuracies(
    graph: Mapping[str, list[str]], influences: Mapping[str, Mapping[str, list[str]]]
) -> dict[str, float]:
    """Return the accuracy of a discovered graph (30 possible edges) and action influence model (100).

    It is empty if the graph is over other variables, as when the user has renamed them.
    """
    if list(graph) != list(TRUE_GRAPH):
        return {}

    def num_wrong(discovered: Mapping[str, list[str]], true: Mapping[str, list[str]]) -> int:
        return sum(len(set(discovered.get(child, ())) ^ set(parents)) for child, parents in true.items())

    mistakes = sum(num_wrong(influences.get(action, {}), true) for action, true in TRUE_INFLUENCES.items())
    return {"graph_accuracy": 1 - num_wrong(graph, TRUE_GRAPH) / 30, "influence_accuracy": 1 - mistakes / 100}


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of AimTest."""
    return EnvFactory(name, AimTest, args, max_episode_steps or TIME_LIMIT, vectorize=vectorize_gym_env)
