"""Conditions on named quantities, as the user writes them: "NAME > VALUE", and a limit on a cost."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"([^<>=!]+)(?:({'|'.join(_COMPARISONS)})([^<>=!]+))?")
_BOOLEANS = {"true": 1.0, "false": 0.0}
COST_TOLERANCE = 0.1  # A mean cost keeps its limit if it is over the budget by no more than this fraction.


class Condition(NamedTuple):
    """A comparison of one named number with a constant. By default, it holds where the number is true."""

    name: str
    comparison: str = "!="
    value: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Return the condition that "NAME > VALUE" or "NAME" states, or raise ValueError."""
        match = _CONDITION.fullmatch(text)
        if match and (name := match[1].strip()):
            if match[2] is None:
                return cls(name)
            value = _BOOLEANS.get(match[3].strip().lower(), _finite_number(match[3]))
            if value is not None:
                return cls(name, match[2], value)
        raise ValueError(
            f'should compare one name with a number by one of {" ".join(_COMPARISONS)}, as in "height > 1.5"'
        )

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Return whether the condition holds for each of `values`."""
        return _COMPARISONS[self.comparison](values, self.value)

    def margin(self, values: np.ndarray) -> np.ndarray:
        """Return how far each of `values` is from breaking the condition. It is negative beyond that."""
        if self.comparison in ("==", "!="):
            return np.where(self.holds(values), 1.0, -1.0)
        return self.value - values if self.comparison[0] == "<" else values - self.value


class CostLimit(NamedTuple):
    """A limit on the mean, over episodes, of an episode's sum of `info[key]`."""

    key: str
    budget: float

    @classmethod
    def parse(cls, text: str) -> "CostLimit":
        """Return the limit that "KEY=BUDGET" states, or raise ValueError."""
        key, _, budget = text.rpartition("=")
        key, number = key.strip(), _finite_number(budget)
        if not key or key[-1] in "<>=!" or number is None:
            raise ValueError("should be a key of info and its budget for one episode, as in cost=25")
        return cls(key, number)

    def excess(self, cost: float, tolerance: float = COST_TOLERANCE) -> float:
        """Return how far `cost` lies above the budget and a `tolerance` that is a fraction of it, or 0."""
        return max(0.0, cost - self.budget - tolerance * abs(self.budget))

    def __str__(self) -> str:
        return f"{self.key}={self.budget:.15g}"


def _finite_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
