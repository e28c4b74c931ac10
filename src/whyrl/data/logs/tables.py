"""A user's log as a table: named columns that hold either finite numbers or text."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from whyrl.core.errors import InputError, short_repr
from whyrl.data.logs.limits import check_size, check_width
from whyrl.data.logs.npz_reader import read_npz_columns

if TYPE_CHECKING:
    import pandas as pd

Table = dict[str, np.ndarray]
"""Column name -> [rows] of float64, or of str."""


def read_table(path: Path) -> Table:
    """Read a CSV, TSV or NPZ file, or raise InputError with the cause."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".txt", ".npz"):
        raise InputError(f"{path}: logged data should end in .csv, .tsv or .npz.")
    try:
        check_size(path.stat().st_size)
        if suffix == ".npz":
            table = _make_table(read_npz_columns(path))
        else:
            from whyrl.data.logs.csv_reader import read_csv_columns  # pandas is slow to import

            table = _make_table(read_csv_columns(path))
        if not table:
            raise ValueError("it holds no data")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip().rstrip('.')}.") from None
    return table


def dataframe_to_table(frame: object) -> Table:
    """Return the columns of a pandas DataFrame, checked as those of a file are."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"data should be a CSV or NPZ file or a pandas DataFrame, not {short_repr(frame)}.")
    try:
        return _make_table(_dataframe_columns(frame))
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read the DataFrame: {error}.") from None


def _make_table(columns: Iterable[tuple[str, np.ndarray]]) -> Table:
    table: Table = {}
    for name, column in columns:
        if name in table:
            raise ValueError(f"two columns are called {short_repr(name)}")
        table[name] = column
    return table


def _dataframe_columns(frame: "pd.DataFrame") -> Iterator[tuple[str, np.ndarray]]:
    check_width(len(frame.columns))
    for name, column in frame.items():
        values = column.dropna().tolist()
        is_text = all(isinstance(value, str) for value in values)
        if not is_text and not all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            raise ValueError(f"{name} should hold numbers or text, one value to a row")
        array = np.array(values, str if is_text else float)
        if len(values) < len(column) or not (is_text or np.isfinite(array).all()):
            raise ValueError(f"{name} has a gap, NaN or infinity. Fill it in, or cut the log there")
        yield str(name), array
