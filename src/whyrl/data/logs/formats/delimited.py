"""Reading CSV, TSV and other delimited text with PyArrow, one block at a time."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from whyrl.config.files import is_utf16
from whyrl.core.errors import short_repr
from whyrl.data.logs.formats.block import Block
from whyrl.data.logs.formats.header import SAMPLE_ROWS, find_header
from whyrl.data.logs.limits import check_shape

# A comment (but not a spreadsheet's error value), Excel's delimiter hint, or a Markdown fence.
_COMMENT = re.compile(
    r"\s*(#(?!N/A\b|DIV/0!|NAME\?|(NULL|NUM|REF|VALUE)!|[,;\t])|\"?sep=|```)", re.IGNORECASE
)
_DELIMITERS = "\t;|, "  # A tie goes to the first, since the later ones also occur inside cells.
_BLOCK_BYTES, _MAX_LINE_LENGTH = 2**23, 2**17
_MAX_SAMPLED_LINES, _MAX_FOOTER_LINES = 1000, 10


def read_delimited(path: Path) -> Iterator[Block]:
    """Yield the rows of a text file, or raise ValueError naming the line that is wrong."""
    with path.open("rb") as file:
        encoding = "utf-16" if is_utf16(file.read(2)) else "utf-8"
    with path.open(encoding=encoding) as file:
        reads = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        head = [line.strip("\ufeff\n") for line in itertools.islice(reads, _MAX_SAMPLED_LINES)]
    numbers = [number for number, line in enumerate(head) if _holds_data(line)][:SAMPLE_ROWS]
    if not numbers:
        return
    if "\0" in head[numbers[0]].rstrip("\0"):
        raise ValueError("it holds NUL characters. If it is UTF-16, save it as UTF-8")
    lines = [head[number] for number in numbers]
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(lines, candidate))
    rows = [_split(line, delimiter) for line in lines]
    check_shape(0, max(map(len, rows)))
    header, first = find_header(rows)
    if header is not None:
        names = rows[header]
    else:  # numpy.savetxt writes the header as a comment.
        names = _split(head[numbers[0] - 1].lstrip("# "), delimiter) if numbers[0] else []
        if len(names) != len(rows[first]):
            raise ValueError("its first line should name the columns")
    if first == len(rows):
        return
    # The rows, or the header, may end in a delimiter that the other lacks.
    width = Counter(map(len, rows[first:])).most_common(1)[0][0]
    if any(names[width:]) or any(cell for row in rows[first : first + 1] for cell in row[len(names) :]):
        raise ValueError(
            f"line {numbers[first] + 1} has {len(rows[first])} values for {len(names)} columns. "
            "If its numbers have decimal commas, save it with semicolons"
        )
    names = [*names, *[""] * width][:width]
    if delimiter == " ":
        yield from _read_aligned(path, encoding, names, numbers[first])
    else:
        yield from _read_blocks(path, encoding, delimiter, names, numbers[first])


def _read_blocks(path: Path, encoding: str, delimiter: str, names: list[str], skip: int) -> Iterator[Block]:
    keys, ragged = [str(index) for index in range(len(names))], list[arrow_csv.InvalidRow]()

    def on_ragged_row(row: arrow_csv.InvalidRow) -> str:
        if _holds_data(row.text):
            ragged.append(row)
        return "error" if len(ragged) > _MAX_FOOTER_LINES else "skip"

    reading = arrow_csv.ReadOptions(
        use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skip, column_names=keys, encoding=encoding
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
    )
    converting = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    try:
        with arrow_csv.open_csv(path, reading, parsing, converting) as reader:
            for batch in reader:
                yield list(zip(names, batch.columns, strict=True))
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnicodeError from None
        if not ragged:
            raise
    # A footer, or a last row that was still being written, can be left out. Any other row would be bridged.
    is_short = len(ragged) <= _MAX_FOOTER_LINES and all(row.actual_columns < len(names) for row in ragged)
    if ragged and not (is_short and [row.text for row in ragged] == _last_lines(path, encoding, len(ragged))):
        row = ragged[0]
        raise ValueError(
            f"the row {short_repr(row.text)} has {row.actual_columns} values for {len(names)} columns"
        )


def _read_aligned(path: Path, encoding: str, names: list[str], skip: int) -> Iterator[Block]:
    """Yield the rows of a file with runs of spaces between its cells, which PyArrow cannot read."""
    import pandas as pd

    options = {
        "dtype": str,
        "na_filter": False,
        "comment": "#",
        "chunksize": _BLOCK_BYTES // 16 // len(names),
    }
    with pd.read_csv(path, sep=r"\s+", header=None, skiprows=skip, encoding=encoding, **options) as reader:
        for frame in reader:
            if (frame.iloc[:, -1] == "").any():  # It is not known which of its cells is missing.
                raise ValueError(f"a row has fewer than {len(names)} values, and only spaces separate them")
            yield [
                (name, pa.array(cells.tolist(), pa.string()))
                for name, (_, cells) in zip(names, frame.items(), strict=True)
            ]


def _last_lines(path: Path, encoding: str, count: int) -> list[str]:
    with path.open(encoding=encoding) as file:
        return [line.rstrip("\n") for line in deque(filter(_holds_data, file), maxlen=count)]


def _holds_data(line: str) -> bool:
    return bool(line.strip(' \t,;|"\0\x1a\n')) and not _COMMENT.match(line)


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _regularity(lines: list[str], delimiter: str) -> float:
    """Return the fraction of the lines that this delimiter splits into one common number of cells."""
    widths = [len(_split(line, delimiter)) for line in lines]
    width, count = Counter(widths).most_common(1)[0]
    # A title does not count against it, and spaces count only if nothing else fits.
    return min(count / len(lines), 0.1 if delimiter == " " else 0.5) if width > 1 else 0.0
