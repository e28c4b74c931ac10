"""Detection of a key that is given twice in one table, where the parser would silently keep the last."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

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


class DuplicateKey(NamedTuple):
    """A key and the offset of its second occurrence in the text."""

    key: str
    offset: int


def find_in_json(text: str) -> DuplicateKey | None:
    """Return the first duplicate key in valid JSON5 text. pyjson5 has no hook for this."""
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
                return DuplicateKey(key, key_token.start())
            open_tables[-1].add(key)
    return None


def find_in_yaml(events: Iterable[Any]) -> DuplicateKey | None:
    """Return the first duplicate key in YAML events. ruamel.yaml misses those beside a merge key (<<)."""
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
                    return DuplicateKey(key.value, key.start_mark.index)
                seen.add(key.value)
    return None
