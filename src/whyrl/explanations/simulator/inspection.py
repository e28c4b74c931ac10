"""Records a policy's values, probabilities and attention weights while it acts."""

from typing import Any

import numpy as np

from whyrl.core.protocols import InspectablePolicy, Policy
from whyrl.core.records import View

PolicyOutputs = dict[str, Any]
"""The result of a policy's `inspect`: `value`, `q_values`, `probabilities` and so on, where it has them."""


def policy_outputs(policy: Policy, view: View) -> PolicyOutputs:
    """Return what a policy reports about a batch of one. It never acts, which could change its state."""
    return policy.inspect(view) if isinstance(policy, InspectablePolicy) else {}


class InspectingPolicy:
    """Acts as another policy does, and appends its outputs from before each action to `outputs`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.outputs: list[PolicyOutputs] = []

    def act(self, view: View) -> np.ndarray:
        """Return the other policy's action."""
        self.outputs.append(policy_outputs(self._policy, view))
        return self._policy.act(view)
