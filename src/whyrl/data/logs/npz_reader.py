"""Reading the columns of a log that NumPy saved as an NPZ archive."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from whyrl.data.logs.limits import check_size, check_width


def read_npz_columns(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and values of each column. A [steps, n] array gives `name[0]` to `name[n-1]`."""
    with zipfile.ZipFile(path) as archive:
        check_width(len(archive.infolist()))
        check_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        num_rows, num_columns = None, 0
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.ndim == 0:  # metadata, such as the seed
                continue
            if array.ndim > 2:
                raise ValueError(
                    f"{name} has the shape {array.shape}, like images. Give each array as [steps] or "
                    "[steps, variables]"
                )
            if array.dtype.kind not in "biufUS":
                raise ValueError(f"{name} holds {array.dtype}, not numbers or text")
            if num_rows not in (None, len(array)):
                raise ValueError(
                    f"{name} has {len(array):,} rows, and the arrays before it have {num_rows:,}"
                )
            num_rows, width = len(array), math.prod(array.shape[1:])
            num_columns += width
            check_width(num_columns)
            for index, column in enumerate(array.reshape(num_rows, width).T):
                label = name if width == 1 else f"{name}[{index}]"
                if column.dtype.kind == "f" and not np.isfinite(column).all():
                    raise ValueError(f"{label} is NaN or infinite in row {np.isfinite(column).argmin()}")
                yield label, column.astype(str if column.dtype.kind in "US" else np.float64)
