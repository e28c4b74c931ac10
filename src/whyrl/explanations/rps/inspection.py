"""Records a policy's values, probabilities and attention weights while it acts."""

import numpy as np

from whyrl.core.protocols import Policy, policy_outputs
from whyrl.core.records import View
from whyrl.simulation.actor import PolicyOutputs


class InspectingPolicy:
    """Acts as another policy does, and appends its outputs from before each action to `outputs`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.outputs: list[PolicyOutputs] = []

    def act(self, view: View) -> np.ndarray:
        """Return the other policy's action."""
        self.outputs.append(policy_outputs(self._policy, view))
        return self._policy.act(view)
