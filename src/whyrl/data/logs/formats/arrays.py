"""Reading logs whose columns already have types: NPZ, Parquet and DataFrames."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from whyrl.data.logs.formats.block import Block, array_columns
from whyrl.data.logs.limits import check_shape


def read_npz(path: Path) -> Iterator[Block]:
    """Yield the arrays of an NPZ archive as one block."""
    with zipfile.ZipFile(path) as archive:
        check_shape(0, len(archive.infolist()))
        check_shape(sum(member.file_size for member in archive.infolist()) // 4, 1)
    block: Block = []
    with np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.ndim == 0:  # metadata, such as the seed
                continue
            if block and len(array) != len(block[0][1]):
                raise ValueError(
                    f"{name} has {len(array):,} rows, and the arrays before it have {len(block[0][1]):,}"
                )
            check_shape(len(array), len(block) + (array.shape[1] if array.ndim == 2 else 1))
            block += array_columns(name, array)
    yield block


def read_parquet(path: Path) -> Iterator[Block]:
    """Yield the rows of a Parquet file."""
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False) as file:
        check_shape(file.metadata.num_rows, file.metadata.num_columns)
        for batch in file.iter_batches():
            columns = zip(batch.schema.names, batch.columns, strict=True)
            yield [part for name, cells in columns for part in _flattened(name, cells)]


def read_frame(frame: pd.DataFrame) -> Iterator[Block]:
    """Yield a DataFrame as one block. An index that has a name, or holds times, is a column."""
    check_shape(*frame.shape)
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    block: Block = []
    for name, column in frame.items():
        try:
            cells = pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers with some text among them
            cells = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
        block += _flattened(
            str(name), cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        )
    yield block


def _flattened(name: str, cells: pa.Array) -> Block:
    """Return a column, or one for each entry if its cells are lists."""
    if not pa.types.is_nested(cells.type):
        return [(name, cells)]
    try:
        array = np.stack(cells.to_numpy(zero_copy_only=False))
    except ValueError:
        raise ValueError(f"the cells of {name} are lists of different lengths") from None
    check_shape(len(array), array[0].size)
    return list(array_columns(name, array))
