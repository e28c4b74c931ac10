"""What the simulator and the world model each supply to an answer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.explanations.answers import Comparison
from whyrl.explanations.single_agent.answer import GapDecomposition, Reliability
from whyrl.explanations.single_agent.chain import Effects
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.single_agent.rollouts import Rollouts


class WhyNot(NamedTuple):
    """A comparison of two actions, with the rollouts behind it if there are any."""

    comparison: Comparison
    decomposition: GapDecomposition | None = None
    rollouts: Rollouts | None = None


class Method(Protocol):
    """A source of effects and returns. A `time_share` below 1 asks for one of many quick answers."""

    name: str
    variables: Factorisation

    def begin(self, episode: Episode) -> None:
        """Turn to another episode."""

    def effects(self, step: int, alternative: np.ndarray, time_share: float) -> Effects | None:
        """Return what gives the effects of an alternative action, or None if they cannot be known."""

    def compare(self, questions: Sequence[tuple[int, np.ndarray]], time_share: float) -> list[WhyNot]:
        """Return the comparison of the chosen action with the alternative, at each given step."""

    def importance(self) -> tuple[np.ndarray, int]:
        """Return how much another action changes the return at each step, and how many were examined."""

    def reliability(self, step: int) -> Reliability:
        """Return how far an answer about `step` can be trusted."""
