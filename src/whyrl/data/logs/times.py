"""Reading a column of text as dates, or as times of day."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from whyrl.core.errors import short_repr

_TIME_OF_DAY = re.compile(r"\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_DATE = re.compile(r".*(\d[-/. ]+\w+[-/., ]+\d|\d,? \d{4}|\d{8}T).*")
_MIN_PARSED, _SAMPLE_CELLS = 0.9, 50


def parse_times(name: str, cells: pd.Series) -> np.ndarray | None:
    """Return the cells as datetime64 in UTC, or timedelta64 for times of day, or None if they are neither."""
    given = cells.dropna()
    sample = given.iloc[:: max(1, len(given) // _SAMPLE_CELLS)].tolist()
    if _mostly(_TIME_OF_DAY, sample):
        times = _parse(name, "2000-01-01 " + cells.str.replace(",", "."))
        return None if times is None else times - np.datetime64("2000-01-01")
    return _parse(name, cells) if _mostly(_DATE, sample) else None


def _mostly(pattern: re.Pattern[str], sample: list[str]) -> bool:
    return sum(bool(pattern.fullmatch(cell[:100])) for cell in sample) > len(sample) / 2


def _parse(name: str, cells: pd.Series) -> np.ndarray | None:
    given = cells.dropna()
    sample = given.iloc[:: max(1, len(given) // _SAMPLE_CELLS)]
    readings = [
        reading for reading in _readings(cells, sample) if _parsed(reading) >= _MIN_PARSED * len(given)
    ]
    if not readings:
        return None
    # If 01/02 is read the wrong way round, either some dates are impossible or each day jumps by a month.
    ranks = [(-_parsed(reading), _num_jumps(reading)) for reading in readings]
    best, *others = (reading for reading, rank in zip(readings, ranks, strict=True) if rank == min(ranks))
    for other in others:
        if not np.array_equal(np.argsort(best, kind="stable"), np.argsort(other, kind="stable")):
            raise ValueError(
                f"in {name}, {short_repr(sample.iloc[0])} may begin with the day or with the month. "
                "Write the dates as YYYY-MM-DD"
            )
    return best


def _readings(cells: pd.Series, sample: pd.Series) -> list[np.ndarray]:
    """Return the times by ISO 8601, or else by each order of day and month."""

    def read(text: pd.Series, pattern: str, day_first: bool = False) -> np.ndarray:
        times = pd.to_datetime(text, format=pattern, dayfirst=day_first, errors="coerce", utc=True)
        return times.dt.tz_localize(None).to_numpy("M8[us]")

    def is_enough(pattern: str) -> bool:
        return _parsed(read(sample, pattern)) >= _MIN_PARSED * len(sample)

    if is_enough("ISO8601"):
        return [read(cells, "ISO8601")]
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(cell, dayfirst=first) for cell in sample for first in (False, True)}
        # Midnight is often written as the date alone, so only a format that reads every cell will do.
        readings = [read(cells, pattern) for pattern in sorted(filter(None, guesses)) if is_enough(pattern)]
        if any(_parsed(reading) == cells.count() for reading in readings):
            return readings
        return [*readings, *(read(cells, "mixed", first) for first in (False, True))]


def _parsed(times: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnat(times)))


def _num_jumps(times: np.ndarray) -> int:
    steps = np.diff(np.unique(times[~np.isnat(times)])).astype(float)
    return int(np.count_nonzero(steps > 1.5 * np.median(steps))) if len(steps) else 0
