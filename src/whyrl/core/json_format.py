"""Converts typed records to the JSON that `explain` and `audit` print.

A dataclass field is written under its own name, unless it is annotated with `JsonKey` or `INLINE`. A field
whose default is None is left out when it is None.
"""

import dataclasses
import enum
from typing import Annotated, Any, NamedTuple, get_args, get_origin


class JsonKey(NamedTuple):
    """An annotation that gives a field's name in JSON."""

    name: str


INLINE = "inline"
"""An annotation for a field that holds a record, whose keys are merged into those of its parent."""
OMITTED = "omitted"
"""An annotation for a field that is left out."""


def to_json(value: Any) -> Any:
    """Return `value` with its records turned into dicts, its tuples into lists and its enums into strings."""
    if dataclasses.is_dataclass(value):
        return _record_to_json(value)
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def _record_to_json(record: Any) -> dict[str, Any]:
    data = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if value is None and field.default is None:
            continue
        annotation = get_args(field.type)[1] if get_origin(field.type) is Annotated else JsonKey(field.name)
        if annotation == INLINE:
            data.update(to_json(value))
        elif annotation != OMITTED:
            data[annotation.name] = to_json(value)
    return data
