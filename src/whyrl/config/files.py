"""Reading settings from JSON, TOML and YAML files, and from KEY=VALUE arguments."""

import codecs
import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from whyrl.config import parsers, user_code
from whyrl.core.errors import InputError, short_repr

MAX_BYTES = 256 * 1024

_PARSERS = {
    **dict.fromkeys((".json", ".json5", ".jsonc"), parsers.parse_json),
    **dict.fromkeys((".yaml", ".yml"), parsers.parse_yaml),
    ".toml": parsers.parse_toml,
}

_KEYWORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_config(path: Path) -> dict[str, Any]:
    """Return the table of settings in a file, or raise InputError with the reason and its position."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path}: a config file should end in .json, .toml or .yaml.")
    try:
        data = _parse_text(parse, _read_text(path))
        check_limits(data)
        if isinstance(data, dict) and "format_version" not in data:  # The scores in a run.json may be NaN.
            data = _to_json_data(data)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    except RecursionError:
        raise InputError(f"Cannot read {path}: {parsers.TOO_DEEP}.") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path} should hold a table of settings, not {short_repr(data)}.")
    return data or {}


def read_user_config(path: Path) -> dict[str, Any]:
    """Return the settings in a file that the user wrote, whose names of code are therefore trusted."""
    return require_user_config(path, read_config(path))


def require_user_config(path: Path, data: dict[str, Any]) -> dict[str, Any]:
    """Return `data`, read from `path`, or raise InputError if it is a run's or an experiment's record."""
    if user_code.is_record(path, data):
        raise InputError(
            f"{path} is a run's or an experiment's record, or lies in a run's folder, so it cannot serve "
            "here as a job or config file. Copy the settings that you want to a file of your own, elsewhere."
        )
    return data


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return KEY=VALUE arguments as a table: ["a.b=1", "c=[2, 3]"] gives {"a": {"b": 1}, "c": [2, 3]}."""
    data: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"Write {short_repr(assignment)} as KEY=VALUE.")
        try:
            table = nest_dotted_key(key.strip(), _parse_value(text.strip()))
            check_limits(table)
            table = _to_json_data(table)
        except ValueError as error:
            raise InputError(f"Cannot read {short_repr(assignment)}: {error}.") from None
        data = merge(data, table)
    return data


def nest_dotted_key(dotted_key: str, value: Any) -> dict[str, Any]:
    """Return {"a": {"b": value}} for the key "a.b"."""
    for part in reversed(dotted_key.split(".")):
        value = {part: value}
    return value


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Tables merge key by key, and anything else is replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def check_limits(data: Any) -> None:
    """Raise ValueError if `data` is nested too deeply or holds too many values.

    A shared part counts each time that it is used, so aliases and cycles meet the limits too.
    """
    pending, count = [(data, 1)], 0
    while pending:
        value, depth = pending.pop()
        if not isinstance(value, dict | list | tuple):
            continue
        count += len(value)
        if depth > parsers.MAX_DEPTH:
            raise ValueError(parsers.TOO_DEEP)
        if count > parsers.MAX_VALUES:
            raise ValueError(parsers.TOO_MANY_VALUES)
        children = value.values() if isinstance(value, dict) else value
        pending += [(child, depth + 1) for child in children]


def decode_text(raw: bytes) -> str:
    """Return the text of UTF-8 bytes, or of UTF-16 with a byte order mark, with Unix line ends."""
    return raw.decode("utf-16" if is_utf16(raw) else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def is_utf16(raw: bytes) -> bool:
    """Return whether some bytes begin with the byte order mark of UTF-16."""
    return raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1024} KB")
    try:
        text = decode_text(raw)
    except UnicodeDecodeError as error:
        position = parsers.line_and_column(raw.decode("latin-1"), error.start)
        raise ValueError(f"{position} is not UTF-8. Save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(
            "it holds NUL characters, as UTF-16 without a byte order mark does. Save it as UTF-8"
        )
    return text


def _parse_text(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text) if text.strip() else None
    except ValueError as error:
        if "\N{NO-BREAK SPACE}" not in text:
            raise
        # Text copied from a web page often has one, and the parser's message cannot show it.
        position = parsers.line_and_column(text, text.index("\N{NO-BREAK SPACE}"))
        raise ValueError(f"{error}. There is a no-break space at {position}; use a plain one") from None


def _to_json_data(value: Any, key: str = "") -> Any:
    """Return `value` as JSON would hold it, or raise ValueError with the key of what JSON cannot hold."""
    if isinstance(value, dict):
        table = {}
        for name, item in value.items():
            if not isinstance(name, str):
                subject = f"a key of {key}" if key else "a key"
                raise ValueError(f"{subject} is not text. Put it in quotes")
            table[_to_json_data(name)] = _to_json_data(item, f"{key}.{name}" if key else name)
        return table
    if isinstance(value, list | tuple):
        return [_to_json_data(item, key) for item in value]
    if isinstance(value, str):  # JSON escapes an emoji as a surrogate pair, which YAML leaves in two.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, float) and not math.isfinite(value):
        description = "NaN (not a number)" if math.isnan(value) else "infinity"
        raise ValueError(f"{key} holds {description}, and should hold a finite number")
    if isinstance(value, datetime.date | datetime.time):
        raise ValueError(f"{key} holds a date or time, which a run cannot save. Put it in quotes, as text")
    if not isinstance(value, int | float | None):
        raise ValueError(f"{key} should hold only numbers, text, lists and tables, not {short_repr(value)}")
    return value


def _parse_value(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        return float(text) if set(text) & set(".eE") else int(text)
    return parsers.parse_yaml(text) if text.startswith(("[", "{", '"', "'")) else text
