"""Reads settings from JSON, TOML and YAML files, and from KEY=VALUE arguments."""

import datetime
import json
import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from whyrl.config import duplicate_keys, user_code
from whyrl.core.errors import InputError, short_repr

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_TOO_MANY = f"it holds more than {MAX_VALUES:,} values, counting each use of an alias"
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_config(path: Path) -> dict[str, Any]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(f"{path}: a config file should end in .json, .toml or .yaml.")
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 1024} KB")
        text = decode_text(raw)
        data = parse(text) if text.strip() else None
        check_limits(data)
        if isinstance(data, dict) and "format_version" not in data:  # A record's scores are no settings.
            data = _as_json(data)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        place = _place(raw.decode("latin-1"), error.start)
        raise InputError(f"Cannot read {path}: {place} is not UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else _TOO_DEEP
        raise InputError(f"Cannot read {path}: {reason}.") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path} should hold a table of settings, not {short_repr(data)}.")
    return data or {}


def read_user_config(path: Path) -> dict[str, Any]:
    """Read a file whose names of code will count as the user's own. It refuses a record, which may not be."""
    return require_user_config(path, read_config(path))


def require_user_config(path: Path, data: dict[str, Any]) -> dict[str, Any]:
    """Return `data`, which was read from `path`, unless it is a run's or an experiment's record."""
    if user_code.is_record(path, data):
        raise InputError(
            f"{path} is a run's or an experiment's record, or lies in a run's folder, so it cannot serve "
            "here as a job or config file. Copy the settings that you want to a file of your own, elsewhere."
        )
    return data


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """["a.b=1", "c=[2, 3]"] as {"a": {"b": 1}, "c": [2, 3]}."""
    data: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"Write {short_repr(assignment)} as KEY=VALUE.")
        try:
            value = nest_dotted_key(key.strip(), _parse_value(text.strip()))
            check_limits(value)
            value = _as_json(value)
        except ValueError as error:
            raise InputError(f"Cannot read {short_repr(assignment)}: {error}.") from None
        data = merge(data, value)
    return data


def nest_dotted_key(dotted_key: str, value: Any) -> dict[str, Any]:
    for part in reversed(dotted_key.split(".")):
        value = {part: value}
    return value


def decode_text(raw: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, and with any line ends."""
    return raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; anything else is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def check_limits(data: Any) -> None:
    """Walks shared parts as often as they are used, so aliases and cycles meet the limits too."""
    pending, count = [(data, 1)], 0
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list | tuple):
            count += len(value)
            if depth > MAX_DEPTH or count > MAX_VALUES:
                raise ValueError(_TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]


def _as_json(value: Any, key: str = "") -> Any:
    """Return `value` as JSON holds it, or raise ValueError with the key of what JSON cannot hold."""
    if isinstance(value, dict):
        for name in value:
            if not isinstance(name, str):
                raise ValueError(f"a key{f' of {key}' if key else ''} is not text. Put it in quotes")
        return {_as_json(name): _as_json(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, key) for item in value]
    if isinstance(value, str):  # JSON escapes an emoji as a surrogate pair, which YAML leaves in two.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, float) and not math.isfinite(value):
        found = "NaN (not a number)" if math.isnan(value) else "infinity"
        raise ValueError(f"{key} holds {found}, and should hold a finite number")
    if isinstance(value, datetime.date | datetime.time):
        raise ValueError(f"{key} holds a date or time, which a run cannot save. Put it in quotes, as text")
    if not isinstance(value, int | float | None):
        raise ValueError(f"{key} should hold only numbers, text, lists and tables, not {short_repr(value)}")
    return value


def _refuse_duplicate(found: tuple[str, int] | None, text: str) -> None:
    if found:
        raise ValueError(f"there is a duplicate key, {short_repr(found[0])}, at {_place(text, found[1])}")


def _parse_value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text):
        return float(text) if set(text) & set(".eE") else int(text)
    return _parse_yaml(text) if text.startswith(("[", "{", '"', "'")) else text


def _parse_json(text: str) -> Any:
    import pyjson5

    try:
        data = pyjson5.decode(text, maxdepth=MAX_DEPTH + 1)
    except pyjson5.Json5NestingTooDeep:
        raise ValueError(_TOO_DEEP) from None
    except pyjson5.Json5DecoderException as error:
        # The parser reports "... near N", with byte strings and code points for characters.
        message = error.message or ""
        if isinstance(error, pyjson5.Json5ExtraData) and error.character == ":":
            raise ValueError("it begins with a key, so its opening brace { is missing") from None
        near = re.search(r" (?:starting )?near (\d+)", message)
        message = re.sub(r"b'(\w+)'", r"\1", message.replace(near[0], "") if near else message)
        message = re.sub(r"U\+(\w+)", lambda code: repr(chr(int(code[1], 16))), message)
        raise ValueError(f"{message} at {_place(text, int(near[1]) - 1 if near else 0)}") from None
    _refuse_duplicate(duplicate_keys.in_json(text), text)
    return data


def _parse_toml(text: str) -> Any:
    # The parser's time grows with the square of a dotted key's length.
    part = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
    if re.search(rf"(?:^|[\[{{,])[ \t]*+(?:{part}[ \t]*+\.[ \t]*+){{{MAX_DEPTH + 1}}}", text, re.MULTILINE):
        raise ValueError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = str(error).replace("end of document", _place(text, len(text.rstrip())))
        if overwritten := re.match(r"Cannot overwrite a value \(at line (\d+)", message):
            lines = text.split("\n")[: int(overwritten[1])]
            is_header = lines[-1].lstrip().startswith("[")
            key = lines[-1].strip() if is_header else duplicate_keys.last_toml_key("\n".join(lines))
            message = f"there is a duplicate key, {short_repr(key)}, at line {len(lines)}"
        raise ValueError(message) from None


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML, YAMLError

    try:
        _check_yaml_limits(YAML(typ="safe", pure=True).parse(text))
        _refuse_duplicate(duplicate_keys.in_yaml(YAML(typ="safe", pure=True).parse(text)), text)
        yaml = YAML(typ="safe", pure=True)
        # Any date is refused later by its key, which ruamel.yaml's error for a 13th month would lack.
        any_date = {"tag:yaml.org,2002:timestamp": lambda *_: datetime.date.min}
        yaml.constructor.yaml_constructors = yaml.constructor.yaml_constructors | any_date
        return yaml.load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = _place(text, mark.index if mark else getattr(error, "position", 0))
        raise ValueError(f"{getattr(error, 'problem', 'an unprintable character')} at {place}") from None
    except (TypeError, KeyError, AttributeError, AssertionError) as error:
        raise ValueError(f"a tag, key or directive is not valid ({short_repr(error)})") from None


def _check_yaml_limits(events: Iterable[Any]) -> None:
    """Counts before anything is built, because merge keys (<<) expand their aliases while loading."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

    sizes: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    count = 0
    for event in events:
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, count))
        if isinstance(event, CollectionEndEvent):
            anchor, count_before = open_collections.pop()
            sizes[anchor] = count - count_before
        else:
            count += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if count > 2 * MAX_VALUES:  # Keys are counted here too.
            raise ValueError(_TOO_MANY)


def _place(text: str, index: int) -> str:
    lines = text[: max(index, 0)].split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


_PARSERS = {
    **dict.fromkeys((".json", ".json5", ".jsonc"), _parse_json),
    **dict.fromkeys((".yaml", ".yml"), _parse_yaml),
    ".toml": _parse_toml,
}
