"""Arguments for the user's constructors, which arrive as text from a command line or a YAML file."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from whyrl.core.errors import InputError, short_repr

WITHHELD = "<withheld>"
"""What a policy file holds in place of an argument's value, which may be private."""

_TEXT_PREFIX = "str:"  # str:off is the word "off", whatever the constructor's signature says
_BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def coerce_arguments(
    constructor: Any, args: Mapping[str, Any], *, defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return `args` with words such as "no" as booleans, for the parameters that take one.

    Python counts any text as true, so `wind="no"` would switch the wind on. `defaults` override the
    constructor's own, as the keyword arguments registered with a Gymnasium id do.
    """
    parameters = _named_parameters(constructor)
    coerced = {}
    for key, value in args.items():
        if value == WITHHELD:
            raise InputError(
                f"A policy file does not hold the argument {key} of its environment. "
                f"Give --env-arg {key}=VALUE, or the run's folder in place of the file."
            )
        parameter = parameters.get(key)
        annotation = str(parameter.annotation) if parameter else ""
        default = (defaults or {}).get(key, parameter.default if parameter else None)
        coerced[key] = _coerce(key, value, annotation, default)
    return coerced


def escape_boolean_words(value: Any) -> Any:
    """Return `value` with every word that could be read as a boolean marked as text."""
    if isinstance(value, dict):
        return {key: escape_boolean_words(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_boolean_words(item) for item in value]
    return _TEXT_PREFIX + value if isinstance(value, str) and _is_boolean_word(value) else value


def _is_boolean_word(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS


def _coerce(key: str, value: Any, annotation: str, default: Any) -> Any:
    if isinstance(value, dict):
        item_defaults = default if isinstance(default, Mapping) else {}
        item_annotation = annotation.partition(",")[2]  # as in dict[str, bool]
        return {
            name: _coerce(f"{key}.{name}", item, item_annotation, item_defaults.get(name))
            for name, item in value.items()
        }
    if isinstance(value, list):
        item_default = default[0] if isinstance(default, list | tuple) and default else None
        return [_coerce(key, item, annotation, item_default) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(_TEXT_PREFIX) and _is_boolean_word(value.removeprefix(_TEXT_PREFIX)):
        return value.removeprefix(_TEXT_PREFIX)
    if isinstance(default, str) or re.search(r"\b(str|Literal)\b", annotation):
        return value
    word = value.strip().lower()
    if isinstance(default, bool) or "bool" in annotation:
        if word not in _BOOLEANS:
            raise InputError(f"The argument {key} should be true or false, not {short_repr(value)}.")
        return _BOOLEANS[word]
    if word in _BOOLEANS:
        raise InputError(
            f"The argument {key}={value} could be a switch or a word, and the constructor does not say. "
            f"For a switch, write {str(_BOOLEANS[word]).lower()}. For the word, write {_TEXT_PREFIX}{value}."
        )
    return value


def _named_parameters(constructor: Any) -> dict[str, inspect.Parameter]:
    """Return the constructor's parameters, with those that a class passes on to its bases as **kwargs."""
    initializers: list[Any] = [vars(base).get("__init__") for base in getattr(constructor, "__mro__", ())]
    parameters: dict[str, inspect.Parameter] = {}
    for function in reversed([constructor, *initializers]):
        try:
            parameters |= inspect.signature(function).parameters
        except (TypeError, ValueError):
            continue
    return parameters
