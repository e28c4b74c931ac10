"""The size limits of a log. Each is checked before the part that would exceed it is parsed."""

MAX_COLUMNS = 2000
MAX_CELLS = 500 * 10**6  # 4 GB as float64
MAX_FILES = 10_000
MAX_WORKBOOK_BYTES = 10**9  # after decompression, since a workbook is loaded whole


def check_shape(num_rows: int, num_columns: int) -> None:
    """Raise ValueError if a log has too many columns or cells."""
    if num_columns > MAX_COLUMNS:
        raise ValueError(f"it has {num_columns:,} columns, and the limit is {MAX_COLUMNS:,}")
    if num_rows * num_columns > MAX_CELLS:
        raise ValueError(f"it holds more than {MAX_CELLS:,} values, which is the limit. Give a part of it")
