"""Collects the cells of one column, block by block, and decides whether they are numbers, times or labels."""

import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from whyrl.data.logs.numbers import parse_numbers
from whyrl.data.logs.times import parse_times

_MAX_LABEL_LENGTH = 100
_MAX_NUMBERED_LABELS = 12  # A column with more distinct numbers is a measurement, whatever text it also has.
_MISSING = r"(?i)^(|nan|nat|n/a|n\.a\.|null|#.*[/!?].*|#+)$"
# These are missing values too among numbers, but may be labels elsewhere. So may the column's own name, which
# a repeated header leaves.
_NOT_A_NUMBER = "(?i)na|none|[-?.*\u2013\u2014]+|[-+]?inf(inity)?|bad.*|no data|missing|err(or)?"


class ColumnBuilder:
    """One column of a log while it is read."""

    def __init__(self, name: str) -> None:
        self.name, self._num_rows = name, 0
        self._values: list[np.ndarray] = []
        self._text: list[pa.Array] = []  # the cells that are not numbers, and their rows
        self._text_rows: list[np.ndarray] = []

    def add(self, cells: pa.Array, decimal_mark: str | None) -> None:
        """Append some cells. They are text if a `decimal_mark` is given."""
        if decimal_mark:
            values = parse_numbers(self.name, cells, decimal_mark)
            rows = np.flatnonzero(np.isnan(values))
            text = pc.utf8_trim(cells.take(rows), ' \t\0"\u00a0\u200b')
            is_missing = pc.match_substring_regex(text, _MISSING).fill_null(True)
            is_given = ~is_missing.to_numpy(zero_copy_only=False)
            self._text.append(text.filter(is_given))
            self._text_rows.append(self._num_rows + rows[is_given])
        elif pa.types.is_duration(cells.type):
            values = cells.to_numpy(zero_copy_only=False).astype("m8[us]")
        elif pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            values = cells.to_numpy(zero_copy_only=False).astype("M8[us]")
        else:
            values = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._values.append(values)
        self._num_rows += len(cells)

    def finish(self) -> tuple[np.ndarray, str | None]:
        """Return the column, and the most common text that counts as missing in it, if there is any."""
        if len({part.dtype for part in self._values}) > 1:
            raise ValueError(f"{self.name} holds times in one file, and something else in another")
        values, self._values = np.concatenate(self._values), []
        if values.dtype.kind != "f":
            return values, None
        values[np.isinf(values)] = np.nan
        if not sum(map(len, self._text)):
            return values, None
        text, rows = pa.chunked_array(self._text).to_pandas(), np.concatenate(self._text_rows)
        is_number = ~np.isnan(values)
        if len(rows) > is_number.sum() and (times := parse_times(self.name, text)) is not None:
            column = np.full(len(values), "NaT", times.dtype)
            column[rows] = times
            return column, None
        numbers = pd.unique(values[is_number])
        is_measurement = len(numbers) > _MAX_NUMBERED_LABELS and text.nunique() < len(numbers)
        is_marker = text.str.fullmatch(_NOT_A_NUMBER) | (text == self.name)
        has_labels = (~is_marker).sum() > 0.01 * is_number.sum()
        if len(numbers) and (is_measurement or (numbers % 1).any() or not has_labels):
            return values, text.mode().iloc[0]
        labels = np.full(len(values), "", object)
        labels[rows] = _labels(text)
        labels[is_number] = _labels(pd.Series(values[is_number]).map("{:.0f}".format))
        return labels, None


def _labels(text: pd.Series) -> np.ndarray:
    """Return the cells as labels. Those that differ only in case all get their most common spelling."""
    codes, distinct = pd.factorize(text)
    labels = [unicodedata.normalize("NFKC", label[:_MAX_LABEL_LENGTH]) for label in distinct.tolist()]
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
        counts[label] += count
    for label, _ in counts.most_common():
        spellings.setdefault(label_key(label), label)
    return np.array([spellings[label_key(label)] for label in labels], object)[codes]


def label_key(label: str) -> str:
    """Return the form in which two spellings of a label are equal."""
    return label.casefold().removesuffix(".")
