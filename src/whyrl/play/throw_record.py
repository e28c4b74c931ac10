"""A match of a repeated matrix game between a policy and throws that are given one at a time."""

from typing import Any

import numpy as np

from whyrl.core.protocols import Policy, policy_outputs
from whyrl.envs.rps.game import no_throws, throws_view


class ThrowRecord:
    """The rounds so far.

    Attributes:
        throws: The policy's throw and its opponent's, for each round.
        outputs: What the policy reported before each of its throws, which may be nothing.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.throws: list[tuple[int, int]] = []
        self.outputs: list[dict[str, Any]] = []

    def play(self, opponent_throw: int) -> None:
        """Play one round. The policy does not see the opponent's throw until the next."""
        view = throws_view(
            np.array(self.throws[-1:]) if self.throws else no_throws(1), elapsed=len(self.throws)
        )
        self.outputs.append(policy_outputs(self._policy, view))
        self.throws.append((int(self._policy.act(view).item()), opponent_throw))
