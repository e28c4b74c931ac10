"""Finds the row that names the columns, below any title and above any row of units."""

import re
from collections.abc import Sequence

import numpy as np

SAMPLE_ROWS = 200
# A number, a date or a time.
_VALUE = re.compile(r"[-+(\u2212$€£]*[.,]?\d[\d.,:/ '+\-\u00a0\u202feETZ]*([%)€]|[AP]M)?")


def find_header(rows: Sequence[Sequence[str]]) -> tuple[int | None, int]:
    """Return the index of the header, or None if there is none, and that of the first row of data."""
    width = max(map(len, rows))
    cells = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows]
    is_value = np.array([[bool(_VALUE.fullmatch(cell)) for cell in row] for row in cells])
    holds_values = is_value[len(rows) // 2 :].mean(0) >= 0.5
    num_names = [len({cell for cell in row if cell and not _VALUE.fullmatch(cell)}) for row in cells]
    if not holds_values.any():
        header = int(np.argmax(num_names))
        return header, header + 1
    # A title may hold a date, so the data begins with a row in which most of those columns hold values.
    num_values = is_value[:, holds_values].sum(1)
    first_full = int(np.argmax(num_values >= min(num_values.max(), holds_values.sum() // 2 + 1)))
    if not any(num_names[:first_full]):
        return None, first_full
    header = int(np.argmax(num_names[:first_full]))
    return header, header + 1 + int(np.argmax(num_values[header + 1 :] > 0))
