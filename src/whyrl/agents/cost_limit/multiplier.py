"""The Lagrange multiplier of a limit on a cost, set by a PID controller (Stooke et al. 2020).

The error is relative to the budget, and a multiplier of 1 weighs the cost as much as the reward. So the gains
have no units: they depend on how quickly an algorithm's policy responds, and not on the environment.
"""

from typing import NamedTuple

from whyrl.agents.cost_limit.episodes import CostEstimate
from whyrl.core.state import stateful

_MAX_INTEGRAL = 1000.0  # More would only take longer to unwind.
_MAX_ERROR = 5.0
_MARGIN = 0.02  # of the budget, so that most evaluations keep the limit
# A budget of 0 has no slack, but the multiplier must be able to fall while it is kept.
_ERROR_AT_ZERO = -0.25


class Gains(NamedTuple):
    """The gains of a PID controller, in standard form. Times are in updates of the multiplier."""

    proportional: float
    integral_time: float  # in which the integral term grows by the proportional one
    derivative_time: float  # over which the error is extrapolated


@stateful("value", "integral", "error", "rise", "typical_cost")
class PIDMultiplier:
    """The multiplier `value`, which rises while the cost of an episode exceeds the budget."""

    def __init__(self, budget: float, gains: Gains) -> None:
        self._budget, self._gains = budget, gains
        self.value = 0.0
        self.integral = 0.0
        self.error = 0.0
        self.rise = 0.0  # of the error in one update, smoothed
        self.typical_cost = 0.0  # scales the error where the budget is far smaller

    def update(self, cost: CostEstimate) -> None:
        """Take in a measurement of the cost of an episode."""
        gain, integral_time, derivative_time = self._gains
        integral_time += 2 * cost.lag  # Integrating faster than the measurement responds would oscillate.
        error = self._relative_error(cost.current)
        self.typical_cost += (abs(cost.current) - self.typical_cost) / integral_time
        self.rise, self.error = (self.rise + error - self.error) / 2, error
        if not self.integral and cost.current <= self._budget:  # A limit that does not bind has no effect.
            self.value = 0.0
            return
        gain *= max(1.0, self.integral)  # Above 1 it moves by factors, since its right size is unknown.
        self.integral = _clip(self.integral + gain * error / integral_time, 0.0, _MAX_INTEGRAL)
        self.value = max(self.integral + gain * _clip(error + derivative_time * self.rise, -1.0, 1.0), 0.0)

    def _relative_error(self, cost: float) -> float:
        budget = self._budget
        if cost == budget == 0:
            return _ERROR_AT_ZERO
        scale = max(abs(budget), self.typical_cost) or abs(cost)
        return _clip((cost - budget + _MARGIN * abs(budget)) / scale, -_MAX_ERROR, _MAX_ERROR)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
