"""The size limits of a log, which are checked before it is parsed."""

MAX_BYTES = 100 * 10**6  # for an NPZ file, after decompression
MAX_COLUMNS = 210  # 100 variables before and after a step, and a few columns that mark episodes


def check_size(num_bytes: int) -> None:
    """Raise ValueError if a log holds more than `MAX_BYTES`."""
    if num_bytes > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES // 10**6} MB, which is the limit. Give a part of it")


def check_width(num_columns: int) -> None:
    """Raise ValueError if a log has more than `MAX_COLUMNS` columns."""
    if num_columns > MAX_COLUMNS:
        raise ValueError(f"it has {num_columns:,} columns, and the limit is {MAX_COLUMNS}")
