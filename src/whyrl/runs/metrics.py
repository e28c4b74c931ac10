"""Metrics as series of points for a plot, in bounded memory however long the run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

_MAX_POINTS = 4000


def downsample_series(
    rows: Iterable[dict[str, Any]], is_wanted: Callable[[str], bool]
) -> dict[str, list[tuple[int, float]]]:
    """Return (step, value) for each wanted metric: evenly spaced rows, and always the last."""
    series: dict[str, list[tuple[int, float]]] = defaultdict(list)
    strides: dict[str, int] = defaultdict(lambda: 1)
    counts, last = Counter[str](), {}
    for row in rows:
        for key in filter(is_wanted, row):
            last[key] = row["step"], row[key]
            if counts[key] % strides[key] == 0:
                series[key].append(last[key])
            counts[key] += 1
            if len(series[key]) > _MAX_POINTS:
                series[key], strides[key] = series[key][::2], 2 * strides[key]
    return {
        key: points if points[-1] is last[key] else [*points, last[key]] for key, points in series.items()
    }
