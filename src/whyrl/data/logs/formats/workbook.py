"""Reading an Excel or OpenDocument workbook with calamine."""

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from whyrl.core.errors import join_truncated
from whyrl.data.logs import limits
from whyrl.data.logs.formats.block import Block
from whyrl.data.logs.formats.header import SAMPLE_ROWS, find_header

_BLOCK_ROWS = 50_000


def read_workbook(path: Path) -> Iterator[Block]:
    """Yield the rows of the longest sheet. Others may hold notes, but not a table of a similar length."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
                raise ValueError("it unpacks to more than 1 GB, which is the limit. Save it as CSV")
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
            ]
    except CalamineError as error:
        raise ValueError(str(error)) from None
    sheet = max(sheets, key=lambda sheet: sheet.height)
    tables = [other.name for other in sheets if other.height > min(sheet.height / 2, SAMPLE_ROWS)]
    if len(tables) > 1:
        raise ValueError(
            f"the sheets {join_truncated(tables)} all hold data. "
            "Save those that you want as files in a folder"
        )
    limits.check_shape(sheet.height, sheet.width)
    rows = (row for row in (sheet.iter_rows() if sheet.height else ()) if any(cell != "" for cell in row))
    if not (sample := list(itertools.islice(rows, SAMPLE_ROWS))):
        return
    header, first = find_header([list(map(_cell_text, row)) for row in sample])
    if header is None:
        raise ValueError("its first row should name the columns")
    names, data = list(map(_cell_text, sample[header])), itertools.chain(sample[first:], rows)
    while block := list(itertools.islice(data, _BLOCK_ROWS)):
        columns = (pa.array(list(map(_cell_text, cells)), pa.string()) for cells in zip(*block, strict=True))
        yield list(zip(names, columns, strict=True))


def _cell_text(cell: object) -> str:
    """Return a cell as text. A number gets an exponent, so that its point cannot be a thousands separator."""
    return f"{cell:.17e}" if isinstance(cell, float) else str(cell)
