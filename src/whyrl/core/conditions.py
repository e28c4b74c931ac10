"""Conditions on named quantities, as the user writes them: a limit on a cost."""

import math
from typing import NamedTuple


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

    def __str__(self) -> str:
        return f"{self.key}={self.budget:.15g}"


def _finite_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
