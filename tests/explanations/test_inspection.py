"""Recording a policy's outputs does not change how it acts."""

import numpy as np

from whyrl.core.records import View
from whyrl.explanations.rps.inspection import InspectingPolicy


def test_a_stateful_policy_without_inspect_acts_once_per_step():
    class Counter:
        calls = 0

        def act(self, view):
            self.calls += 1
            return np.array([[self.calls]])

    policy, view = InspectingPolicy(Counter()), View(np.zeros((1, 1)), np.ones((1, 2), bool))

    assert [policy.act(view).item() for _ in range(3)] == [1, 2, 3]
    assert policy.outputs == [{}, {}, {}]
