"""Noticing that a run's evaluations have stopped rising."""

import math

from whyrl.core.state import stateful
from whyrl.evaluation.ranking import Rank

_MIN_GAIN = 0.02  # of the gain so far; a smaller rise is no reason to go on
_MIN_EVALUATIONS = 4


@stateful("lowest_return", "cost_margin", "success_rate", "mean_return", "step", "evaluations")
class Plateau:
    """The last evaluation that was clearly better than all before it, and how long ago that was."""

    def __init__(self) -> None:
        self.lowest_return = math.inf
        self.cost_margin, self.success_rate, self.mean_return = -math.inf, 0.0, -math.inf
        self.step = 0
        self.evaluations = 0  # since then

    def update(self, rank: Rank, step: int) -> None:
        """Take in the evaluation at `step`."""
        self.lowest_return = min(self.lowest_return, rank.mean_return)
        min_gain = _MIN_GAIN * max(0.0, self.mean_return - self.lowest_return)
        if rank > Rank(self.cost_margin, self.success_rate, self.mean_return + min_gain):
            self.cost_margin, self.success_rate, self.mean_return = map(float, rank)
            self.step, self.evaluations = step, 0
        else:
            self.evaluations += 1

    def is_reached(self, step: int, patience: int) -> bool:
        """Return whether nothing has improved for `patience` steps, nor in the last third of the run."""
        return self.evaluations >= _MIN_EVALUATIONS and step - self.step >= max(patience, step / 3)
