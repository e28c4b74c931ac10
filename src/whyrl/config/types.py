"""Pydantic types for values as people type them: "1e6", "64,64", or a schedule."""

from functools import cache, partial
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from whyrl.core.errors import InputError, short_repr
from whyrl.core.schedules import parse_schedule


def _read_number(value: Any, *, expected: str) -> Any:
    """Convert text such as "1e6", which pydantic refuses, and refuse `true`, which it reads as 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and not value.isdecimal():
        try:
            return float(value)
        except ValueError:
            raise ValueError(f"should be {expected}") from None
    return value


Int = Annotated[int, BeforeValidator(partial(_read_number, expected="a whole number"))]
Float = Annotated[float, BeforeValidator(partial(_read_number, expected="a number"))]
Count = Annotated[Int, Field(ge=1, le=10**12)]


def parse_int(value: object, *, name: str, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an `Int` within the bounds, or raise an InputError that mentions `name`."""
    try:
        return _int_adapter(minimum, maximum).validate_python(value)
    except ValidationError:
        bounds = f", {minimum:,} or more" if maximum is None else f" between {minimum:,} and {maximum:,}"
        raise InputError(f"{name} should be a whole number{bounds}, not {short_repr(value)}.") from None


@cache
def _int_adapter(minimum: int, maximum: int | None) -> TypeAdapter[int]:
    return TypeAdapter(Annotated[Int, Field(ge=minimum, le=maximum)])


def scheduled(low: float, high: float) -> BeforeValidator:
    """Return the validator of a `Schedule` whose values lie between `low` and `high`.

    Declare a setting with it as `Annotated[Schedule, scheduled(0, 1)]`. Its value is a number, or a tuple of
    `(position, value)` points, and `value_at` reads it.
    """
    return BeforeValidator(partial(parse_schedule, low=low, high=high))


def is_schedule(field: FieldInfo) -> bool:
    """Return whether a setting is declared with `scheduled`."""

    def holds_validator(part: Any) -> bool:
        if isinstance(part, BeforeValidator):
            return isinstance(part.func, partial) and part.func.func is parse_schedule
        return any(map(holds_validator, get_args(part)))

    return any(map(holds_validator, (field.annotation, *field.metadata)))


def split_commas(value: Any) -> Any:
    """Return "a,b" or a single number as a sequence, and any other value unchanged."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return (value,) if isinstance(value, int) else value


def tuples_to_lists(value: Any) -> Any:
    """Return `value` with lists for tuples, as run.json will hold it, so a resumed run sees the same."""
    if isinstance(value, dict):
        return {key: tuples_to_lists(item) for key, item in value.items()}
    return [tuples_to_lists(item) for item in value] if isinstance(value, list | tuple) else value
