"""Formats numbers, action names and lists for use in sentences."""

from collections.abc import Iterable

from whyrl.explanations.answers import Value

MAX_LISTED = 4


def format_number(value: float) -> str:
    """Return a number with three significant digits, or in full from 100 up."""
    if 100 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"  # Adding zero turns -0.0 into 0.0.


def format_signed(value: float) -> str:
    """Return a number, with a plus sign if it is positive."""
    return f"+{format_number(value)}" if value > 0 else format_number(value)


def format_difference(difference: float) -> str:
    """Return a difference in words, as in "0.5 higher" or "2 lower"."""
    return f"{format_number(abs(difference))} {'higher' if difference > 0 else 'lower'}"


def format_value(value: Value) -> str:
    """Return the value of a variable: a category's name, true or false, or a number."""
    if isinstance(value, str):
        return value
    return str(value).lower() if isinstance(value, bool) else format_number(value)


def format_percent(fraction: float) -> str:
    """Return a fraction as a percentage that never rounds a positive value to 0%."""
    if fraction >= 0.01:
        return f"{fraction:.0%}"
    if fraction >= 1e-4:
        return f"{100 * fraction:.1g}%"
    return "under 0.01%" if fraction else "0%"


def format_steps(count: int) -> str:
    """Return "1 step" or "N steps"."""
    return "1 step" if count == 1 else f"{count:,} steps"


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
