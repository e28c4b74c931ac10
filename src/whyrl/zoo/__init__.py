"""Trained agents that ship with the package. Each is an ordinary policy file."""

import tomllib
from pathlib import Path

from whyrl.core.errors import InputError, did_you_mean, short_repr

PREFIX = "zoo:"
_FOLDER = Path(__file__).parent


def shipped_agents() -> dict[str, str]:
    """Return the command that trained each shipped agent, by the agent's name."""
    return tomllib.loads((_FOLDER / "agents.toml").read_text(encoding="utf-8"))


def shipped_policy(name: str) -> Path:
    """Return the policy file of a shipped agent, or raise InputError with the names that exist."""
    known = shipped_agents()
    if name.lower() not in known:
        choices = ", ".join(PREFIX + agent for agent in known) or "none"
        raise InputError(
            f"There is no shipped agent {short_repr(name)}.{did_you_mean(name, known)} There are: {choices}."
        )
    return _FOLDER / f"{name.lower()}.safetensors"
