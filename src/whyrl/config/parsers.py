"""Parsers of JSON, TOML and YAML text. Each raises a ValueError that says what is wrong and where."""

import datetime
import io
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from whyrl.core.errors import short_repr

MAX_DEPTH = 16
MAX_VALUES = 20_000
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
TOO_MANY_VALUES = f"it holds more than {MAX_VALUES:,} values, counting each use of an alias"

_JSON_TOKEN = re.compile(
    r"""
    //[^\n]*+ | /\*.*?\*/              # comments, which are skipped
    | (?P<token>
        "(?:[^"\\]|\\.)*+"             # strings
        | '(?:[^'\\]|\\.)*+'
        | [{}:]
        | [^\s{}\[\]:,/"']++           # numbers and unquoted keys
    )
    """,
    re.DOTALL | re.VERBOSE,
)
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
    _check_json_keys(text)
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
        _check_yaml_keys(YAML(typ="safe", pure=True).parse(text), text)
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


def _duplicate_key_error(key: str, text: str, index: int) -> ValueError:
    return ValueError(f"there is a duplicate key, {short_repr(key)}, at {line_and_column(text, index)}")


def _check_json_keys(text: str) -> None:
    """Refuse a duplicate key in valid JSON5 text, of which pyjson5 would silently keep the last."""
    import pyjson5

    open_tables: list[set[str]] = []
    tokens = [token for token in _JSON_TOKEN.finditer(text) if token["token"]]
    for index, token in enumerate(tokens):
        if token[0] == "{":
            open_tables.append(set())
        elif token[0] == "}":
            open_tables.pop()
        elif token[0] == ":":
            key_token = tokens[index - 1]
            (key,) = pyjson5.decode(f"{{{key_token[0]}: 0}}")  # This undoes its quotes and escapes.
            if key in open_tables[-1]:
                raise _duplicate_key_error(key, text, key_token.start())
            open_tables[-1].add(key)


def _check_yaml_keys(events: Iterable[Any], text: str) -> None:
    """Refuse a duplicate key in the events of YAML text. ruamel.yaml misses those beside a merge key (<<)."""
    from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, MappingStartEvent, ScalarEvent

    open_collections: list[tuple[Any, list[Any]]] = [(None, [])]  # each one's start event and children
    for event in events:
        if not isinstance(event, CollectionEndEvent):
            open_collections[-1][1].append(event)
            if isinstance(event, CollectionStartEvent):
                open_collections.append((event, []))
            continue
        start, children = open_collections.pop()
        if not isinstance(start, MappingStartEvent):
            continue
        seen = set()
        for key in children[::2]:  # Keys and values alternate.
            if isinstance(key, ScalarEvent):
                if key.value in seen:
                    raise _duplicate_key_error(key.value, text, key.start_mark.index)
                seen.add(key.value)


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
