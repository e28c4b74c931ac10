"""What every reader yields."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

Block = list[tuple[str, pa.Array]]
"""Some consecutive rows, as the name and the cells of each column. Text is not yet interpreted."""


def array_columns(name: str, array: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
    """Yield the columns of an array [steps] or [steps, n]. The latter are `name[0]` to `name[n-1]`."""
    if array.ndim > 2:
        raise ValueError(
            f"{name} has the shape {array.shape}, like images. Give each array as [steps] or "
            "[steps, variables]"
        )
    if array.dtype.kind not in "biufUSM":
        raise ValueError(f"{name} holds {array.dtype}, not numbers or text")
    columns = array.T if array.ndim == 2 else array[None]
    for index, column in enumerate(columns):
        cells = pa.array(column.astype({"U": str, "S": str, "M": "M8[us]"}.get(array.dtype.kind, float)))
        yield name if len(columns) == 1 else f"{name}[{index}]", cells
