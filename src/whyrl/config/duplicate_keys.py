"""Finds a key that is given twice in one table, where the parser would keep the last or not name it."""

import re
from collections.abc import Iterable
from typing import Any

_JSON_TOKEN = re.compile(
    r"""//[^\n]*+|/\*.*?\*/|(?P<token>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}:]|[^\s{}\[\]:,/"']++)""",
    re.DOTALL,
)
_TOML_KEY = re.compile(r"""^[ \t]*+((?:[\w. \t-]|"[^"\n]*+"|'[^'\n]*+')++)=""", re.MULTILINE)


def in_json(text: str) -> tuple[str, int] | None:
    """Return the first duplicate key of valid JSON5 text, and its index there."""
    import pyjson5

    tables: list[set[str]] = []
    tokens = [token for token in _JSON_TOKEN.finditer(text) if token["token"]]
    for place, token in enumerate(tokens):
        if token[0] == "{":
            tables.append(set())
        elif token[0] == "}":
            tables.pop()
        elif token[0] == ":":
            (key,) = pyjson5.decode(f"{{{tokens[place - 1][0]}: 0}}")
            if key in tables[-1]:
                return key, tokens[place - 1].start()
            tables[-1].add(key)
    return None


def in_yaml(events: Iterable[Any]) -> tuple[str, int] | None:
    """Return the first duplicate key and its index. ruamel.yaml misses those beside a merge key (<<)."""
    from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, MappingStartEvent, ScalarEvent

    open_collections: list[tuple[Any, list[Any]]] = [(None, [])]
    for event in events:
        if not isinstance(event, CollectionEndEvent):
            open_collections[-1][1].append(event)
            if isinstance(event, CollectionStartEvent):
                open_collections.append((event, []))
            continue
        start, children = open_collections.pop()
        seen = set()
        for key in children[::2] if isinstance(start, MappingStartEvent) else ():
            if isinstance(key, ScalarEvent):
                if key.value in seen:
                    return key.value, key.start_mark.index
                seen.add(key.value)
    return None


def last_toml_key(text: str) -> str:
    """Return the key of the last assignment in TOML text."""
    return "".join(_TOML_KEY.findall(text)[-1:]).strip()
