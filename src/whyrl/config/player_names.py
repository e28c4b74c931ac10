"""The names of players, and the numbers in them."""

import re
from numbers import Integral

from whyrl.core.errors import InputError, short_repr

MAX_SIMULATIONS = 100_000
BLIND_PREFIX = "blind:"
_KINDS = ("random", "first", "mcts", "minimax")


def is_baseline_name(name: str) -> bool:
    return name.partition(":")[0].lower() in _KINDS


def parse_baseline_name(name: str) -> tuple[str, int | None]:
    """The kind of player, and its number of simulations or its depth."""
    found = re.fullmatch(r"(random|first|minimax)|(mcts|minimax):([0-9]{1,9})", name.strip().lower())
    if found is None or (found[3] and not 1 <= int(found[3]) <= MAX_SIMULATIONS):
        raise InputError(
            f"{short_repr(name)} should be random, first, minimax, minimax:DEPTH or mcts:N, "
            f"with a number from 1 to {MAX_SIMULATIONS:,}"
        )
    return (found[1], None) if found[1] else (found[2], int(found[3]))


def normalize_baseline_name(name: str) -> str:
    kind, number = parse_baseline_name(name)
    return kind if number is None else f"{kind}:{number}"


def parse_blind_name(name: str) -> tuple[str, int | None]:
    """The agent of "blind:N:AGENT", and N. Any other name comes back as it is."""
    if not name.lower().startswith(BLIND_PREFIX):
        return name, None
    found = re.fullmatch(r"([0-9]{1,9}):(.+)", name[len(BLIND_PREFIX) :], re.DOTALL)
    if found is None:
        raise InputError(
            f"{short_repr(name)} should be blind:N:AGENT, for an agent that sees every Nth step."
        )
    return found[2], int(found[1])


def require_refresh(steps: object) -> None:
    if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= int(steps) <= 10**9:
        raise InputError(f"refresh should be a whole number of steps from 1 to 1e9, not {short_repr(steps)}.")


def require_simulations(count: object) -> None:
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_SIMULATIONS:
        raise InputError(f"simulations should be between 1 and {MAX_SIMULATIONS:,}, not {short_repr(count)}.")
