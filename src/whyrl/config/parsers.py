"""Parsers of JSON, TOML and YAML text. Each raises a ValueError that says what is wrong and where."""

import datetime
import io
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from whyrl.config.duplicate_keys import DuplicateKey, find_in_json, find_in_yaml
from whyrl.core.errors import short_repr

MAX_DEPTH = 16
MAX_VALUES = 20_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
TOO_MANY_VALUES = f"it holds more than {MAX_VALUES:,} values, counting each use of an alias"

_TOML_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_TOO_DEEP_TOML_KEY = re.compile(
    rf"(?:^|[\[{{,])[ \t]*+(?:{_TOML_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH + 1}}}", re.MULTILINE
)


def parse_json(text: str) -> Any:
    """Return the data in JSON5 text, which is JSON that may have comments and trailing commas."""
    import pyjson5

    stream = io.StringIO(text)  # After an error, its position says how far the parser got.
    try:
        data = pyjson5.decode_io(stream, maxdepth=MAX_DEPTH + 1, some=False)
    except pyjson5.Json5NestingTooDeep:
        raise ValueError(TOO_DEEP) from None
    except pyjson5.Json5EOF:
        raise ValueError("it ends too early. A closing brace, bracket or quote may be missing") from None
    except (pyjson5.Json5IllegalCharacter, pyjson5.Json5ExtraData) as error:
        if isinstance(error, pyjson5.Json5ExtraData) and error.character == ":":
            raise ValueError("it begins with a key, so its opening brace { is missing") from None
        position = line_and_column(text, stream.tell() - 1)
        raise ValueError(f"it is not valid JSON at {position}, near {error.character!r}") from None
    _refuse_duplicate(find_in_json(text), text)
    return data


def parse_toml(text: str) -> Any:
    """Return the data in TOML text."""
    if _TOO_DEEP_TOML_KEY.search(text):  # tomllib's time grows with the square of a dotted key's length.
        raise ValueError(TOO_DEEP)
    return tomllib.loads(text + "\n")  # With a final newline, an error on the last line has a line number.


def parse_yaml(text: str) -> Any:
    """Return the data in YAML text, which may use only the safe tags."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    try:
        _check_yaml_limits(YAML(typ="safe", pure=True).parse(text))
        _refuse_duplicate(find_in_yaml(YAML(typ="safe", pure=True).parse(text)), text)
        yaml = YAML(typ="safe", pure=True)
        # Any date is refused later by its key, which ruamel.yaml's error for a 13th month would lack.
        any_date = {"tag:yaml.org,2002:timestamp": lambda *_: datetime.date.min}
        yaml.constructor.yaml_constructors = yaml.constructor.yaml_constructors | any_date
        return yaml.load(text)
    except MarkedYAMLError as error:
        index = error.problem_mark.index if error.problem_mark else 0
        raise ValueError(f"{error.problem} at {line_and_column(text, index)}") from None
    except ReaderError as error:
        raise ValueError(f"{error.reason} at {line_and_column(text, error.position)}") from None
    except (TypeError, KeyError, AttributeError, AssertionError) as error:
        raise ValueError(f"a tag, key or directive is not valid ({short_repr(error)})") from None


def line_and_column(text: str, index: int) -> str:
    """Return "line L, column C" for a character of `text`, both counted from 1."""
    lines = text[: max(index, 0)].split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


def _refuse_duplicate(duplicate: DuplicateKey | None, text: str) -> None:
    if duplicate:
        position = line_and_column(text, duplicate.offset)
        raise ValueError(f"there is a duplicate key, {short_repr(duplicate.key)}, at {position}")


def _check_yaml_limits(events: Iterable[Any]) -> None:
    """Apply the limits before anything is built, because merge keys (<<) expand aliases while loading."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

    anchor_sizes: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    count = 0
    for event in events:
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, count))
        if isinstance(event, CollectionEndEvent):
            anchor, count_before = open_collections.pop()
            anchor_sizes[anchor] = count - count_before
        else:
            count += anchor_sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if count > 2 * MAX_VALUES:  # Keys are counted here too.
            raise ValueError(TOO_MANY_VALUES)
