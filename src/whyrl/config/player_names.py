"""Parsing the names of baseline players and blind agents, such as `mcts:100` and `blind:4:runs/muzero`."""

import re
from numbers import Integral

from whyrl.core.errors import InputError, short_repr

MAX_SIMULATIONS = 100_000
BLIND_PREFIX = "blind:"
_BASELINES = ("random", "first", "mcts", "minimax")


def is_baseline_name(name: str) -> bool:
    """Return whether a name is meant as a baseline, whether or not the number in it is valid."""
    return name.partition(":")[0].lower() in _BASELINES


def parse_baseline_name(name: str) -> tuple[str, int | None]:
    """Return the kind of a baseline, and its number of simulations or its depth if the name has one."""
    text = name.strip().lower()
    if text in ("random", "first", "minimax"):
        return text, None
    match = re.fullmatch(r"(mcts|minimax):([0-9]{1,9})", text)
    if match is None or not 1 <= int(match[2]) <= MAX_SIMULATIONS:
        raise InputError(
            f"{short_repr(name)} should be random, first, minimax, minimax:DEPTH or mcts:N, "
            f"with a number from 1 to {MAX_SIMULATIONS:,}"
        )
    return match[1], int(match[2])


def normalize_baseline_name(name: str) -> str:
    """Return a baseline's name in lower case, without spaces or leading zeros."""
    kind, number = parse_baseline_name(name)
    return kind if number is None else f"{kind}:{number}"


def parse_blind_name(name: str) -> tuple[str, int | None]:
    """Return AGENT and N from "blind:N:AGENT". Any other name is returned as it is, with None."""
    if not name.lower().startswith(BLIND_PREFIX):
        return name, None
    match = re.fullmatch(r"([0-9]{1,9}):(.+)", name[len(BLIND_PREFIX) :], re.DOTALL)
    if match is None:
        raise InputError(
            f"{short_repr(name)} should be blind:N:AGENT, for an agent that sees every Nth step."
        )
    return match[2], int(match[1])


def require_refresh(steps: object) -> None:
    """Raise InputError unless `steps` is a valid interval between a blind agent's observations."""
    if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= int(steps) <= 10**9:
        raise InputError(f"refresh should be a whole number of steps from 1 to 1e9, not {short_repr(steps)}.")


def require_simulations(count: object) -> None:
    """Raise InputError unless `count` is a valid number of simulations for each move."""
    if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_SIMULATIONS:
        raise InputError(f"simulations should be between 1 and {MAX_SIMULATIONS:,}, not {short_repr(count)}.")
