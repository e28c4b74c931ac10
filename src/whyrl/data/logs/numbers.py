"""Reading cells of text as numbers, with either decimal mark and with or without thousands separators."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whyrl.core.errors import short_repr

_OTHER = {".": ",", ",": "."}
_GROUP = r"[-+]?[1-9]\d{0,2}"
_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# What spreadsheets add to a number without changing it, in the order in which it is removed.
_DECORATIONS = (
    ("[\u2212\u2013]", "-"),
    ("^'|[$€£%\u200b\u200e\ufeff]|\\x00+$", ""),
    ("(\\d)[ '\u2019](\\d{3})", r"\1\2"),
    ("(\\d)[ '\u2019](\\d{3})", r"\1\2"),  # again, since the matches of 1 234 567 overlap
    ("^\\s+|\\s+$", ""),
    (r'^=?"(.*)"$', r"\1"),
    (r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)
_SAMPLE_CELLS = 5000


def decimal_marks(columns: Iterable[tuple[str, pa.Array]]) -> dict[str, str]:
    """Return the decimal mark of each column of text, or raise ValueError where that is ambiguous.

    In 1,250 the comma may be either mark. The column's other cells decide, or else the other columns.
    """
    samples = {name: cells[:_SAMPLE_CELLS] for name, cells in columns}
    if not any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in samples.values()):
        return dict.fromkeys(samples, ".")
    samples = {name: _undecorated(cells) for name, cells in samples.items()}
    shown = {name: [mark for mark in _OTHER if _shows_mark(cells, mark)] for name, cells in samples.items()}
    in_file, marks = set().union(*shown.values()), {}
    for name, cells in samples.items():
        unclear = [mark for mark in _OTHER if _matches(cells, rf"{_GROUP}\{mark}\d{{3}}").any()]
        if shown[name] or not unclear:
            marks[name] = (shown[name] or sorted(in_file) or ["."])[-1]
        elif unclear[0] in (in_file or ["."]):
            marks[name] = unclear[0]
        elif in_file and _matches(cells, r"[-+]?\d{1,3}").any():  # whole numbers, such as 950 and 1,250
            marks[name] = _OTHER[unclear[0]]
        else:
            example = cells.filter(_matches(cells, rf"{_GROUP}\{unclear[0]}\d{{3}}"))[0].as_py()
            raise ValueError(
                f"{name} is {short_repr(example)}, which may have a thousands separator. "
                "Write its numbers with a decimal point and without separators, as in 1250 or 1.25"
            )
    return marks


def parse_numbers(name: str, cells: pa.Array, mark: str) -> np.ndarray:
    """Return the cells as floats, with NaN for each one that is not a number."""
    is_plain = np.ones(len(cells), bool) if mark == "." else ~_matches(cells, r".*\..*")
    plain = cells if mark == "." else pc.replace_substring(cells, ",", ".")
    try:
        if is_plain.all():
            return _to_floats(plain)
    except pa.ArrowInvalid:
        pass
    is_plain &= _matches(plain, _PLAIN)
    numbers = np.full(len(cells), np.nan)
    numbers[is_plain] = _to_floats(plain.filter(is_plain))
    # The others are few, or few are distinct, or they are times, which have a colon.
    rows = np.flatnonzero(~is_plain & _matches(cells, "[^:]+"))
    encoded = cells.take(rows).dictionary_encode()
    numbers[rows] = _parse_decorated(name, encoded.dictionary, mark)[encoded.indices.to_numpy()]
    return numbers


def _parse_decorated(name: str, cells: pa.Array, mark: str) -> np.ndarray:
    cells, other = _undecorated(cells), _OTHER[mark]
    is_grouped = _matches(cells, rf"{_GROUP}(\{other}\d{{3}})+(\{mark}\d*)?")
    is_number = is_grouped | _matches(cells, _PLAIN.replace(".", mark))
    if (conflicts := ~is_number & _matches(cells, _PLAIN.replace(".", other))).any():
        example = short_repr(cells.filter(conflicts)[0].as_py())
        raise ValueError(f"{name} has numbers with both decimal marks, such as {example}. Write them one way")
    numbers = np.full(len(cells), np.nan)
    digits = pc.replace_substring(cells.filter(is_number), other, "")
    numbers[is_number] = _to_floats(pc.replace_substring(digits, mark, "."))
    return numbers


def _shows_mark(cells: pa.Array, mark: str) -> bool:
    """Return whether some cell is a number only if this is the decimal mark."""
    other = _OTHER[mark]
    decimal = _matches(cells, rf"[-+]?\d*\{mark}\d+([eE][-+]?\d+)?")
    grouped = _matches(cells, rf"{_GROUP}((\{other}\d{{3}}){{2,}}|(\{other}\d{{3}})+\{mark}\d+)")
    return bool((grouped | (decimal & ~_matches(cells, rf"{_GROUP}\{mark}\d{{3}}"))).any())


def _undecorated(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_normalize(cells, "NFKC")  # full-width digits, and no-break spaces
    for pattern, replacement in _DECORATIONS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _to_floats(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
