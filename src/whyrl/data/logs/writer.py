"""Writing a table of numbers as a log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from whyrl.core.errors import InputError, short_repr

_FORMATS = (".csv", ".parquet")


def require_log_format(path: Path) -> None:
    """Raise InputError unless a log can be written in the format that the file's name stands for."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"The name of a log should end in {' or '.join(_FORMATS)}, not be {path}.")


def require_column_names(names: Sequence[str]) -> None:
    """Raise InputError if two names are the same, or if a spreadsheet would run one as a formula."""
    if len(set(map(str.lower, names))) < len(names):
        raise InputError(f"Two columns of the log would have the same name: {short_repr(names)}.")
    for name in names:
        if name.lstrip().startswith(tuple("=+-@")):
            raise InputError(
                f"A spreadsheet would take the column {short_repr(name)} for a formula. Rename it."
            )


def write_log(table: Mapping[str, np.ndarray], path: Path, suffix: str) -> None:
    """Write the columns in the format of `suffix`. Whole numbers are written as integers."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    whole = {name: column.astype(np.int64) for name, column in table.items() if _is_whole(column)}
    arrow = pa.table(dict(table) | whole)
    if suffix.lower() == ".parquet":
        parquet.write_table(arrow, path)
    else:
        csv.write_csv(arrow, path)


def _is_whole(column: np.ndarray) -> bool:
    return bool(np.abs(column).max() < 2**53 and not (column % 1).any())
