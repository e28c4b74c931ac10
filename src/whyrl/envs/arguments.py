"""Checks of the `--env-arg` values that the built-in environments take."""

from collections.abc import Collection, Iterable, Mapping

from whyrl.core.errors import InputError, did_you_mean, short_repr


def require_known_arguments(
    env: str, given: Iterable[str], known: Collection[str], *, synonyms: Mapping[str, str] | None = None
) -> None:
    """Raise InputError for a name that is not `known`. `synonyms` maps other libraries' names to ours."""
    for key in given:
        if key not in known:
            hint = did_you_mean((synonyms or {}).get(key, key), known)
            raise InputError(f"{env} has no argument {short_repr(key)}.{hint} It takes: {', '.join(known)}.")


def require_whole_number(name: str, value: object, low: int, high: int) -> None:
    """Raise InputError unless `value` is an integer from `low` to `high`."""
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"{name} should be a whole number from {low} to {high:,}, not {short_repr(value)}.")
