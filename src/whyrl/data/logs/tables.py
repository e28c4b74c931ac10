"""A user's files or DataFrame as one table, in the order of their rows."""

import csv
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.data.logs import limits
from whyrl.data.logs.cells import ColumnBuilder
from whyrl.data.logs.formats.arrays import read_frame, read_npz, read_parquet
from whyrl.data.logs.formats.block import Block
from whyrl.data.logs.formats.delimited import read_delimited
from whyrl.data.logs.formats.minari_dataset import METADATA, read_minari
from whyrl.data.logs.formats.workbook import read_workbook
from whyrl.data.logs.numbers import decimal_marks

_READERS: dict[str, Callable[[Path], Iterator[Block]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    ".npz": read_npz,
}
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # a saved index, or after a trailing delimiter


class Cells(NamedTuple):
    """The contents of a log, before any column has a role."""

    source: str
    # Each is float64, datetime64 or timedelta64, with NaN or NaT where missing, or holds str, with "" there.
    columns: dict[str, np.ndarray]
    file_index: np.ndarray  # [rows]
    unread: dict[str, str]  # for a column of numbers, the most common text in it


def read_cells(data: object, is_wanted: Callable[[str], bool] = lambda _: True) -> Cells:
    """Read a file, a folder or a DataFrame, or raise InputError. A column that is not wanted stays empty."""
    parts: Iterable[tuple[str, Iterator[Block]]]
    if isinstance(data, pd.DataFrame):
        source, place, parts = "DataFrame", "the DataFrame", [("the DataFrame", read_frame(data))]
    elif isinstance(data, str | os.PathLike):
        source, place, parts = Path(data).resolve().name, str(data), _open(Path(data))
    else:
        raise InputError(f"data should be a file, a folder or a pandas DataFrame, not {short_repr(data)}.")
    whole, table = place, _TableBuilder(is_wanted)
    try:
        for place, blocks in parts:  # noqa: B007 (An error names the place.)
            table.add_file(blocks)
        place = whole
        return table.finish(source)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror or error}.") from None
    except UnicodeError:
        raise InputError(f"Cannot read {place}: it is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (
        ValueError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        csv.Error,
        pa.ArrowException,
    ) as error:
        raise InputError(f"Cannot read {place}: {str(error).strip().rstrip('.')}.") from None


def _open(path: Path) -> Iterator[tuple[str, Iterator[Block]]]:
    """Yield the name and the blocks of each file. Those of a folder come in the order of their names."""
    if (path / METADATA).is_file():
        yield str(path), read_minari(path)
        return
    files = [path]
    if path.is_dir():
        # Excel's lock files begin with a tilde. A text file beside other logs is a note.
        files = [
            file for file in path.iterdir() if file.suffix.lower() in _READERS and file.name[0] not in ".~"
        ]
        files = sorted([file for file in files if file.suffix.lower() != ".txt"] or files, key=_natural_order)
        if len(files) > limits.MAX_FILES:
            raise ValueError(f"it holds {len(files):,} files, and the limit is {limits.MAX_FILES:,}")
    elif path.suffix.lower() not in _READERS:
        path.stat()
        raise ValueError(f"a log is a folder, or ends in one of {', '.join(_READERS)}")
    for file in files:
        yield str(file), _READERS[file.suffix.lower()](file)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


class _TableBuilder:
    """Joins the blocks of several files, whose columns may come in any order."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self._builders: dict[str, ColumnBuilder] = {}  # by lowercase name
        self._file_lengths: list[int] = []
        self._num_rows = 0

    def add_file(self, blocks: Iterator[Block]) -> None:
        marks, first_row = None, self._num_rows
        for block in blocks:
            columns = self._named(block)
            if not columns:
                continue
            self._num_rows += len(block[0][1])
            columns = {
                name: _with_plain_text(cells) for name, cells in columns.items() if self._is_wanted(name)
            }
            limits.check_shape(self._num_rows, len(columns))
            text = [(name, cells) for name, cells in columns.items() if cells.type == pa.string()]
            marks = decimal_marks(text) if marks is None else marks
            for name, cells in columns.items():
                mark = marks.get(name, ".") if cells.type == pa.string() else None
                self._builders[name.lower()].add(cells, mark)
        self._file_lengths.append(self._num_rows - first_row)

    def finish(self, source: str) -> Cells:
        if not self._num_rows:
            raise ValueError("it holds no data")
        columns, unread = {}, dict[str, str]()
        for builder in self._builders.values():
            name = builder.name
            columns[name], text = builder.finish() if self._is_wanted(name) else (np.empty(0), None)
            unread |= {name: text} if text else {}
            pa.default_memory_pool().release_unused()  # Otherwise the log would be held twice.
        file_index = np.repeat(np.arange(len(self._file_lengths), dtype=np.int16), self._file_lengths)
        return Cells(source, columns, file_index, unread)

    def _named(self, block: Block) -> dict[str, pa.Array]:
        """Return the columns that have a name, after checking that they are those of the earlier blocks."""
        columns: dict[str, tuple[str, pa.Array]] = {}
        for position, (label, cells) in enumerate(block):
            name = " ".join(unicodedata.normalize("NFC", label).strip("\ufeff\u200b\0").split())
            if _UNNAMED.fullmatch(name):
                if position or not _holds_times(cells):
                    continue
                name = "index"
            if name.lower() in columns:
                raise ValueError(f"two columns are called {short_repr(name)}")
            columns[name.lower()] = name, cells
        if not self._builders:
            self._builders = {key: ColumnBuilder(name) for key, (name, _) in columns.items()}
        if different := sorted(columns.keys() ^ self._builders.keys()):
            raise ValueError(
                f"its columns differ from those of the first file in {join_truncated(different)}"
            )
        return {self._builders[key].name: cells for key, (_, cells) in columns.items()}


def _holds_times(cells: pa.Array) -> bool:
    return bool(len(cells) and re.search(r"\d[-/.:]\d+[-/.:]\d", str(cells[0])))


def _with_plain_text(cells: pa.Array) -> pa.Array:
    """Return the cells with every kind of text, and times of day, as the one type `string`."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kinds = pa.types.is_large_string, pa.types.is_string_view, pa.types.is_binary, pa.types.is_time
    return cells.cast(pa.string()) if any(is_kind(cells.type) for is_kind in kinds) else cells
