"""Arguments for the user's constructors, which arrive as text from a command line or a YAML file."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from whyrl.core.errors import InputError, short_repr

WITHHELD = "<withheld>"
"""What a policy file holds in place of the value of an argument."""

_AS_TEXT = "str:"  # str:off is the word "off", whatever the constructor says
_BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def coerce_arguments(
    constructor: Any, args: Mapping[str, Any], *, defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return `args` with words such as "no" as booleans, for the parameters that take one.

    Python counts any text as true, so `wind="no"` would switch the wind on. `defaults` are values that
    stand in for the constructor's own, as those of a Gymnasium id do.
    """
    parameters = _parameters(constructor)
    typed = {}
    for key, value in args.items():
        if value == WITHHELD:
            raise InputError(
                f"A policy file does not hold the argument {key} of its environment. "
                f"Give --env-arg {key}=VALUE, or the run's folder in place of the file."
            )
        parameter = parameters.get(key)
        annotation = str(parameter.annotation) if parameter else ""
        default = (defaults or {}).get(key, parameter.default if parameter else None)
        typed[key] = _typed(key, value, annotation, default)
    return typed


def escape_boolean_words(value: Any) -> Any:
    """Return arguments in which every word that could be read as a switch is marked as text."""
    if isinstance(value, dict):
        return {key: escape_boolean_words(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escape_boolean_words, value))
    return _AS_TEXT + value if isinstance(value, str) and _is_switch_word(value) else value


def _is_switch_word(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS


def _typed(key: str, value: Any, annotation: str, default: Any) -> Any:
    if isinstance(value, dict):
        inner = default if isinstance(default, Mapping) else {}
        of_values = annotation.partition(",")[2]  # as in dict[str, bool]
        return {
            name: _typed(f"{key}.{name}", item, of_values, inner.get(name)) for name, item in value.items()
        }
    if isinstance(value, list):
        first = default[0] if isinstance(default, list | tuple) and default else None
        return [_typed(key, item, annotation, first) for item in value]
    if isinstance(value, str) and value.startswith(_AS_TEXT) and _is_switch_word(value[len(_AS_TEXT) :]):
        return value[len(_AS_TEXT) :]
    takes_text = isinstance(default, str) or re.search(r"\b(str|Literal)\b", annotation)
    if not isinstance(value, str) or takes_text:
        return value
    word, takes_boolean = value.strip().lower(), isinstance(default, bool) or "bool" in annotation
    if takes_boolean and word in _BOOLEANS:
        return _BOOLEANS[word]
    if takes_boolean:
        raise InputError(f"The argument {key} should be true or false, not {short_repr(value)}.")
    if word in _BOOLEANS:
        raise InputError(
            f"The argument {key}={value} could be a switch or a word, and the constructor does not say. "
            f"For a switch, write {str(_BOOLEANS[word]).lower()}. For the word, write {_AS_TEXT}{value}."
        )
    return value


def _parameters(constructor: Any) -> dict[str, inspect.Parameter]:
    """Return the named parameters, with those that a class passes on to its bases as **kwargs."""
    functions: list[Any] = [vars(base).get("__init__") for base in getattr(constructor, "__mro__", ())]
    parameters: dict[str, inspect.Parameter] = {}
    for function in reversed([constructor, *functions]):
        try:
            parameters |= inspect.signature(function).parameters
        except (TypeError, ValueError):
            continue
    return parameters
