"""Formats numbers, action names and lists for use in sentences."""

from collections.abc import Iterable

import numpy as np

MAX_LISTED = 4


def format_number(value: float) -> str:
    """Return a number with three significant digits, or in full from 100 up."""
    if 100 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"  # Adding zero turns -0.0 into 0.0.


def format_reading(value: float | bool | str, unit: str = "") -> str:
    """Return what `format_value` does, with a digit more where a number is large, as a temperature is."""
    is_large = not isinstance(value, str | bool) and 100 <= abs(value) < 1000
    return f"{value:.4g} {unit}".rstrip() if is_large else format_value(value, unit)


def round_to_scale(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return values with as many decimals as resolve a hundredth of `scale`, so that they print exactly."""
    exponent = np.floor(np.log10(scale)) - 2
    # Dividing by a power of ten gives the nearest float to the decimal number, and multiplying by 0.1 does
    # not.
    up, down = 10.0 ** np.maximum(-exponent, 0), 10.0 ** np.maximum(exponent, 0)
    return np.round(values * up / down) * down / up + 0.0


def format_distinctly(
    first: float | bool | str, second: float | bool | str, unit: str = ""
) -> tuple[str, str]:
    """Return two values with their unit, in enough digits to tell them apart."""
    if isinstance(first, str | bool) or isinstance(second, str | bool):
        return format_value(first), format_value(second)
    digits = max(3, len(f"{min(abs(first), abs(second), 1e11):.0f}"))
    while digits < 12 and abs(float(f"{first:.{digits}g}") - first) > 0.02 * abs(first - second):
        digits += 1
    texts = [f"{float(f'{value + 0.0:.{digits}g}'):.12g}" for value in (first, second)]
    return f"{texts[0]} {unit}".rstrip(), f"{texts[1]} {unit}".rstrip()


def format_signed(value: float) -> str:
    """Return a number, with a plus sign if it is positive."""
    return f"+{format_number(value)}" if value > 0 else format_number(value)


def format_difference(difference: float, unit: str = "") -> str:
    """Return a difference in words, as in "0.5 higher" or "2 rad lower"."""
    return f"{format_value(abs(difference), unit)} {'higher' if difference > 0 else 'lower'}"


def format_value(value: float | bool | str, unit: str = "") -> str:
    """Return the value of a variable: a category's name, true or false, or a number and its unit."""
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else f"{format_number(value)} {unit}".rstrip()


def format_percent(fraction: float) -> str:
    """Return a fraction as a percentage that is 0% or 100% only if it is exactly that."""
    if 0.99 < fraction < 1:
        return f"{min(fraction, 0.999):.1%}"
    if fraction >= 0.01:
        return f"{fraction:.0%}"
    if fraction >= 1e-4:
        return f"{100 * fraction:.1g}%"
    return "under 0.01%" if fraction else "0%"


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return a count and its noun, as in "1 pair" or "1,024 pairs"."""
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"


def format_steps(count: int) -> str:
    """Return "1 step" or "N steps"."""
    return format_count(count, "step")


def quote_action(name: str) -> str:
    """Return an action's name set off from the sentence, so that one called right does not read as a word."""
    if "=" not in name:
        return f'"{name}"'
    return f"({name})" if ", " in name else name


def join_words(items: Iterable[str], conjunction: str = "and") -> str:
    """Return the items as in "a, b and c"."""
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def shorten_list(items: list[str]) -> list[str]:
    """Return a short list unchanged, or the first items of a long one followed by "N more"."""
    if len(items) <= MAX_LISTED + 1:
        return items
    return [*items[:MAX_LISTED], f"{len(items) - MAX_LISTED} more"]


def keys_by_value(scores: dict[str, float] | dict[str, int]) -> list[str]:
    """Return the keys in descending order of their values."""
    return sorted(scores, key=lambda name: -scores[name])
