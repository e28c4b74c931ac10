"""Student's t, for intervals from few samples."""

import math
from functools import cache

import numpy as np

_AS_GOOD_AS_ENDLESS = 1000  # degrees of freedom


@cache
def errors_for(coverage: float, freedom: int) -> float:
    """How many standard errors an interval reaches to each side."""
    # Written as sqrt(freedom) tan(angle), t has a density in proportion to a power of the angle's cosine.
    freedom, angles = min(freedom, _AS_GOOD_AS_ENDLESS), np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(coverage * mass[-1], mass, angles[1:]))


def margin_of(values: np.ndarray, *, coverage: float = 0.95) -> float:
    """Half the interval of their mean. It is zero for a single one."""
    count = len(values)
    return float(errors_for(coverage, count - 1) * values.std(ddof=1) / count**0.5) if count > 1 else 0.0
