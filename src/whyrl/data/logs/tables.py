"""Reads a user's CSV or NPZ file as named columns: numbers without gaps, or text."""

import csv
import math
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.causal.transitions import MAX_VARIABLES
from whyrl.config.files import decode_text
from whyrl.core.errors import InputError, short_repr

MAX_BYTES = 100 * 10**6  # for an NPZ, unpacked
MAX_COLUMNS = 2 * MAX_VARIABLES + 10
_WORDS = {"true": "1", "false": "0"}
_GAPS = {"", "na", "n/a", "#n/a", "null"}

Table = dict[str, np.ndarray]


def read_table(path: Path) -> Table:
    ending = path.suffix.lower()
    if ending not in (".csv", ".tsv", ".txt", ".npz"):
        raise InputError(f"{path}: logged data should end in .csv, .tsv or .npz.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large()
        table: Table = {}
        for name, column in _npz_columns(path) if ending == ".npz" else _csv_columns(path):
            if name in table:
                raise ValueError(f"two columns are called {short_repr(name)}")
            table[name] = column
        if not table:
            raise ValueError("it holds no data")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None
    return table


def dataframe_to_table(frame: Any) -> Table:
    """Return the columns of a pandas DataFrame, held to the rules of a file's."""
    if not hasattr(frame, "isna") or not hasattr(frame, "columns"):
        raise InputError(f"data should be a CSV or NPZ file or a pandas DataFrame, not {short_repr(frame)}.")
    table: Table = {}
    try:
        _require_narrow(len(frame.columns))
        for label, column in frame.items():
            if (name := str(label)) in table:
                raise ValueError(f"two columns are called {short_repr(name)}")
            values, gaps = np.array(column.tolist(), object), column.isna().to_numpy()
            is_text = all(isinstance(value, str) for value in values[~gaps])
            if not is_text and not all(
                isinstance(value, int | float | np.number | np.bool_) for value in values[~gaps]
            ):
                raise ValueError(f"{name} should hold numbers or text, one value to a row")
            if gaps.any() or not (is_text or np.isfinite(values.astype(float)).all()):
                raise ValueError(f"{name} has a gap, NaN or infinity. Fill it in, or cut there")
            table[name] = values.astype(str if is_text else float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read the DataFrame: {error}.") from None
    return table


def _too_large() -> ValueError:
    return ValueError(f"it holds more than {MAX_BYTES // 10**6} MB, which is the limit. Give a part of it")


def _require_narrow(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"it has {columns:,} columns, and the limit is {MAX_VARIABLES} variables")


def _npz_columns(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        _require_narrow(len(archive.infolist()))
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _too_large()
    with np.load(path, allow_pickle=False) as arrays:
        rows, columns = None, 0
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or array.ndim == 0:  # A note, such as the seed.
                continue
            if array.ndim > 2:
                raise ValueError(
                    f"{name} has the shape {array.shape}, like images. Give each array as [steps] or "
                    "[steps, variables]"
                )
            if array.dtype.kind not in "biufUS":
                raise ValueError(f"{name} holds {array.dtype}, not numbers or text")
            if len(array) != (rows := len(array) if rows is None else rows):
                raise ValueError(f"{name} has {len(array):,} rows, and the arrays before it have {rows:,}")
            width = math.prod(array.shape[1:])
            _require_narrow(columns := columns + width)
            for entry, column in enumerate(array.reshape(rows, width).T):
                label = name if width == 1 else f"{name}[{entry}]"
                if column.dtype.kind == "f" and not np.isfinite(column).all():
                    raise ValueError(f"{label} is NaN or infinite in row {np.isfinite(column).argmin()}")
                yield label, column.astype(str if column.dtype.kind in "US" else np.float64)


def _csv_columns(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    lines = decode_text(path.read_bytes()).split("\n")
    numbers = [
        number
        for number, line in enumerate(lines)
        if line.strip(' \t,;"') and not line.lstrip().lower().startswith(("#", "sep=", "```"))
    ]
    if not numbers:
        return
    first = lines[numbers[0]]
    delimiter = max("\t;,", key=first.count) if set(first) & set("\t;,") else " "
    _require_narrow(len(first.split(None if delimiter == " " else delimiter)))

    def cells(texts: list[str]) -> list[list[str]]:
        return list(
            csv.reader((text.strip(" ") for text in texts), delimiter=delimiter, skipinitialspace=True)
        )

    if all(_number(cell, delimiter) is not None for cell in cells([first])[0]):
        header = lines[numbers[0] - 1].lstrip("# ") if numbers[0] else ""  # as numpy.savetxt writes one
        if len(cells([header])[0]) != len(cells([first])[0]):
            raise ValueError("its first line should name the columns")
    else:
        header, numbers = first, numbers[1:]
    names, rows = [name.strip() for name in cells([header])[0]], cells([lines[number] for number in numbers])
    for number, row in zip(numbers, rows, strict=False):
        if len(row) != len(names):
            raise ValueError(f"line {number + 1} has {len(row)} values for {len(names)} columns")
    for name, texts in zip(names, zip(*rows, strict=True), strict=False):
        if name and not name.startswith("Unnamed: "):  # The others are an index, or a trailing delimiter.
            yield name, _column(name, texts, numbers, delimiter)


def _column(name: str, texts: tuple[str, ...], lines: list[int], delimiter: str) -> np.ndarray:
    values = [_number(text, delimiter) for text in texts]
    is_text = 2 * values.count(None) > len(values)
    for value, text, line in zip(values, texts, lines, strict=False):
        if value is not None and not math.isfinite(value):
            raise ValueError(f"{name} is empty, NaN or infinite on line {line + 1}. Fill it in, or cut there")
        if value is None and not is_text:
            hint = ". Only one line may stand above the data, and it names the columns" * (line == lines[0])
            raise ValueError(f"{name} is {short_repr(text)} on line {line + 1}, among numbers{hint}")
    return np.array(_categories(name, texts, lines) if is_text else values)


def _categories(name: str, texts: tuple[str, ...], lines: list[int]) -> list[str]:
    labels, spellings = (
        [unicodedata.normalize("NFKC", text.strip()[:100]) for text in texts],
        dict[str, str](),
    )
    for label, line in zip(labels, lines, strict=False):
        if (usual := spellings.setdefault(label.casefold(), label)) != label:
            raise ValueError(
                f"{name} is {short_repr(label)} on line {line + 1}, and {short_repr(usual)} before. "
                "Spell it one way, or rename one if they differ"
            )
    return labels


def _number(text: str, delimiter: str) -> float | None:
    """NaN for a gap, and None for text."""
    word = text.strip().lower()
    try:
        return (
            math.nan
            if word in _GAPS
            else float(_WORDS.get(word, word.replace(",", "." if delimiter != "," else ",")))
        )
    except ValueError:
        return None
