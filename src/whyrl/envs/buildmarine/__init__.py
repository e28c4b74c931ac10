"""StarCraft II's Build Marines mini-game, played by macro actions."""

from typing import Any


def score_caveat(env_args: dict[str, Any]) -> str:
    """Return a warning that a score is the simulator's, or "" if it is from the real game."""
    return "" if str(env_args.get("backend")).lower() == "sc2" else "in whyrl's simulator, not StarCraft II"
