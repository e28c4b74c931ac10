"""Reading the columns of a CSV or TSV log with pandas.

Cells are parsed as text and then converted column by column, so that an error can name its line.
"""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from whyrl.config.files import decode_text
from whyrl.core.errors import short_repr
from whyrl.data.logs.limits import check_width

# A comment (but not a spreadsheet's error value), Excel's delimiter hint, or a Markdown fence.
_COMMENT = re.compile(r"\s*(#(?!N/A\b|DIV/0!|NAME\?|(NULL|NUM|REF|VALUE)!)|sep=|```)", re.IGNORECASE)
_NUL_PADDING = re.compile(r'(?<!\0)\0+(?![^\t;,"\n])')  # at the end of a cell, as fixed-width exports leave
_DELIMITERS = "\t;,"
_SPECIAL_VALUES = {"true": "1", "false": "0"} | dict.fromkeys(("", "na", "n/a", "#n/a", "null"), "nan")
_MAX_LABEL_LENGTH = 100

# Patterns for whole cells.
_LEADING_GROUP = r"[-+]?[1-9]\d{0,2}"
_AMBIGUOUS_COMMA = rf"{_LEADING_GROUP},\d{{3}}"  # 1,250
_AMBIGUOUS_POINT = rf"{_LEADING_GROUP}\.\d{{3}}"  # 1.250
_DECIMAL_COMMA = rf"(?!{_AMBIGUOUS_COMMA}\s*\0)[-+]?\d*,\d+([eE][-+]?\d+)?"  # 1,25 or 0,250
# 1,250,000 or 1,250.5 or 1.250,5
_GROUPED_DIGITS = rf"{_LEADING_GROUP}((,\d{{3}}){{2,}}|(,\d{{3}})+\.\d+|(\.\d{{3}})+,\d+)"


def read_csv_columns(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and values of each column, or raise ValueError naming the line that is wrong."""
    text = _NUL_PADDING.sub("", decode_text(path.read_bytes()))
    if "\0" in text:  # pandas would silently cut the cell off there.
        raise ValueError("it holds NUL characters. If it is UTF-16, save it as UTF-8")
    all_lines = dict(enumerate(text.split("\n"), start=1))
    lines = {number: line.strip(" ") for number, line in all_lines.items() if _holds_data(line)}
    if not lines:
        return
    first_number, first_line = next(iter(lines.items()))
    delimiter = max(_DELIMITERS, key=first_line.count) if set(first_line) & set(_DELIMITERS) else " "
    check_width(len(first_line.split(None if delimiter == " " else delimiter)))

    first_row = _parse_lines({first_number: first_line}, delimiter).iloc[0]
    if _to_numbers(first_row, delimiter)[1].all():
        header = all_lines.get(first_number - 1, "").lstrip("# ").rstrip(" ")  # as numpy.savetxt writes one
        if not header or _parse_lines({first_number - 1: header}, delimiter).size != len(first_row):
            raise ValueError("its first line should name the columns")
        lines = {first_number - 1: header} | lines

    cells = _parse_lines(lines, delimiter)
    if len(cells) == len(lines):  # Otherwise a quoted cell spans lines, and a short row shows as a gap.
        _check_no_short_rows(cells, lines, delimiter)
    _check_no_thousands_separators(cells.iloc[1:], delimiter)
    for _, column in cells.items():
        name = column.iloc[0].strip()
        # A column without a name is a saved index, or follows a trailing delimiter.
        if len(column) > 1 and name and not name.startswith("Unnamed: "):
            yield name, _convert_column(name, column.iloc[1:], delimiter)


def _holds_data(line: str) -> bool:
    return bool(line.strip(' \t,;"')) and not _COMMENT.match(line)


def _parse_lines(lines: dict[int, str], delimiter: str) -> pd.DataFrame:
    """Return the cells of numbered lines as text, indexed by line number."""
    # Blank lines stand in for the others, so that pandas' own errors give line numbers of the file.
    text = "\n".join(lines.get(number, "") for number in range(1, max(lines) + 1))
    cells = pd.read_csv(
        io.StringIO(text), sep=delimiter, header=None, dtype=object, na_filter=False, skipinitialspace=True
    )
    return cells.set_axis(list(lines)[: len(cells)])


def _check_no_short_rows(cells: pd.DataFrame, lines: dict[int, str], delimiter: str) -> None:
    """Refuse a row with too few values. pandas refuses a long row, but pads a short one with empty cells."""
    num_columns = len(cells.columns)
    for number in cells.index[cells.iloc[:, -1] == ""]:
        num_values = lines[number].count(delimiter) + 1
        if num_values < num_columns:
            raise ValueError(f"line {number} has {num_values} values for {num_columns} columns")


def _check_no_thousands_separators(cells: pd.DataFrame, delimiter: str) -> None:
    """Refuse a number that may have a thousands separator.

    1,250 is a decimal only if another cell, such as 0,5, shows that the file uses decimal commas. In such a
    file it is 1.250 that may mean 1250.
    """
    values = cells.to_numpy()
    text = "\0".join(["", *values.ravel().tolist(), ""])  # One search is far faster than one for each cell.
    if "," not in text:
        return

    def find_cell(pattern: str) -> re.Match[str] | None:
        return re.search(rf"\0\s*({pattern})\s*\0", text)

    suspects = [_GROUPED_DIGITS]
    if not find_cell(_DECIMAL_COMMA):
        suspects.append(_AMBIGUOUS_COMMA)
    elif delimiter != ",":
        suspects.append(_AMBIGUOUS_POINT)
    if match := find_cell("|".join(suspects)):
        row = text.count("\0", 0, match.start()) // values.shape[1]
        raise ValueError(
            f"{short_repr(match[1])} on line {cells.index[row]} may have a thousands separator. "
            "Write all numbers with a decimal point and without separators, as in 1250 or 1.25"
        )


def _to_numbers(cells: pd.Series, delimiter: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells as floats, and a mask of those that are not text. A missing value is NaN."""
    with contextlib.suppress(ValueError):  # Most columns hold only plain numbers.
        return cells.astype(float).to_numpy(), np.ones(len(cells), bool)
    words = cells.str.strip().str.lower().replace(_SPECIAL_VALUES)
    if delimiter != ",":
        words = words.str.replace(",", ".")  # a decimal comma
    try:
        return words.astype(float).to_numpy(), np.ones(len(words), bool)
    except ValueError:
        # Only a text column, or an error, gets here. So it does not matter that to_numeric can round wrongly.
        numbers = pd.to_numeric(words, errors="coerce").to_numpy(float)
        return numbers, ~np.isnan(numbers) | (words == "nan").to_numpy()


def _convert_column(name: str, cells: pd.Series, delimiter: str) -> np.ndarray:
    """Return a column as floats, or as category labels if most of it is text."""
    numbers, is_number = _to_numbers(cells, delimiter)
    is_missing = is_number & ~np.isfinite(numbers)
    if is_missing.any():
        raise ValueError(
            f"{name} is empty, NaN or infinite on line {cells.index[is_missing.argmax()]}. "
            "Fill it in, or cut the log there"
        )
    if is_number.all():
        return numbers
    if is_number.mean() < 0.5:
        return _category_labels(name, cells)
    row = int(is_number.argmin())
    message = f"{name} is {short_repr(cells.iloc[row])} on line {cells.index[row]}, among numbers"
    if row == 0:
        message += ". Only one line may stand above the data, and it names the columns"
    raise ValueError(message)


def _category_labels(name: str, cells: pd.Series) -> np.ndarray:
    """Return normalised labels, and refuse two that differ only in case."""
    labels = cells.str.strip().str.slice(stop=_MAX_LABEL_LENGTH).str.normalize("NFKC")
    spellings: dict[str, str] = {}
    for line, label in labels.drop_duplicates().items():
        first_spelling = spellings.setdefault(label.casefold(), label)
        if first_spelling != label:
            raise ValueError(
                f"{name} is {short_repr(label)} on line {line}, and {short_repr(first_spelling)} before. "
                "Spell it one way, or rename one if they differ"
            )
    return np.array(labels.tolist())
