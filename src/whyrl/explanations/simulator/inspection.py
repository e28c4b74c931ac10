"""Plays a real episode while recording the policy's values, probabilities and attention at each step."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import View
from whyrl.rollout.episodes import Transition, play_episode
from whyrl.rollout.single_env import SingleEnv

PolicyOutputs = dict[str, Any]
"""The result of a policy's `inspect`: `value`, `q_values`, `probabilities` and so on, where it has them."""


def inspect_episode(env: SingleEnv, policy: Policy, seed: int) -> Iterator[tuple[Transition, PolicyOutputs]]:
    """Yield each transition of the episode of `seed`, with the policy's outputs from before it acted."""
    inspecting = _InspectingPolicy(policy)
    for transition in play_episode(env, inspecting, seed):
        yield transition, inspecting.outputs


class _InspectingPolicy:
    """Inspects a policy before each action, since acting can change its recurrent state."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.outputs: PolicyOutputs = {}

    def act(self, view: View) -> np.ndarray:
        self.outputs = inspect_policy(self._policy, view)
        return self._policy.act(view)
