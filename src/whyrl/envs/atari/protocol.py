"""How an Atari game is played and scored: what `--env-arg` can say, and the rules beside the game's own."""

import re
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr

PREFIX = "atari:"
_MOST_FRAMES = 108_000  # half an hour, as in van Hasselt et al. 2016
_RANGES = {"size": (16, 256), "frame_skip": (1, 60), "noop_max": (0, 1000), "patience": (1, 10**9)}


def ale_module() -> ModuleType:
    ale = import_extra("ale_py", extra="atari", purpose="An Atari game")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    return ale


def find_game(name: str) -> str:
    """In any letter case, with or without underscores."""
    known = {game.replace("_", ""): game for game in ale_module().roms.get_all_rom_ids()}
    if (game := known.get(re.sub(r"[-_ ]", "", name.lower()))) is None:
        raise InputError(f"There is no Atari game {short_repr(name)}.{did_you_mean(name, known.values())}")
    return game


@dataclass(frozen=True)
class AtariProtocol:
    size: int = 84  # pixels along a side
    frame_skip: int = 4
    max_pool: bool = True
    noop_max: int = 30
    fire: bool = True  # FIRE is pressed for the agent in a game's first step, and after a lost life
    sticky: float = 0.0  # the chance that a frame repeats the last one's action
    full_action_space: bool = False
    patience: int = 3000  # A game is cut off after so many steps without a reward.

    @staticmethod
    def from_env_args(given: dict[str, Any]) -> "AtariProtocol":
        kinds = {field.name: field.type for field in fields(AtariProtocol)}
        for key, value in given.items():
            if key not in kinds:
                hint = did_you_mean("sticky" if key.startswith("repeat_action") else key, kinds)
                raise InputError(
                    f"An Atari game has no argument {short_repr(key)}.{hint} It takes: {', '.join(kinds)}."
                )
            low, high = _RANGES.get(key, (0, 1))
            if kinds[key] is bool and type(value) is not bool:
                raise InputError(f"{key} should be true or false, not {short_repr(value)}.")
            if type(value) not in (kinds[key], int) or not low <= value <= high:
                what = (
                    "a chance such as 0.25" if key == "sticky" else f"a whole number from {low} to {high:,}"
                )
                raise InputError(f"{key} should be {what}, not {short_repr(value)}.")
        return AtariProtocol(**given)

    @property
    def max_episode_steps(self) -> int:
        return _MOST_FRAMES // self.frame_skip

    def describe(self) -> str:
        sticky = f"sticky actions at {self.sticky:g}" if self.sticky else "no sticky actions"
        return f"unclipped, over all lives, with {sticky} and up to {self.noop_max} no-ops first"


class EpisodeTracker:
    """Keeps a batch of games from stalling, and notices lost lives."""

    def __init__(
        self, protocol: AtariProtocol, action_set: list[Any], *, limit: int, lives: np.ndarray
    ) -> None:
        names = [action.name for action in action_set]
        self._fire = names.index("FIRE") if protocol.fire and "FIRE" in names else None
        self._patience, self._limit = protocol.patience, limit
        self._lives, self._must_serve = lives.copy(), np.ones(len(lives), bool)
        self._elapsed, self._idle = np.zeros((2, len(lives)), np.int64)

    def override_with_fire(self, action: np.ndarray) -> np.ndarray:
        """Some games wait for FIRE to serve, and a greedy agent might never press it."""
        return action if self._fire is None else np.where(self._must_serve, self._fire, action)

    def update(
        self, reward: np.ndarray, lives: np.ndarray, over: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where a life was lost in a game that goes on, and where a game is to be cut off."""
        self._elapsed, self._idle = self._elapsed + 1, (self._idle + 1) * (reward == 0)
        self._must_serve, self._lives = (lives < self._lives) & ~over, lives.copy()
        return self._must_serve.copy(), ~over & (
            (self._elapsed >= self._limit) | (self._idle >= self._patience)
        )

    def reset(self, games: np.ndarray, lives: np.ndarray) -> None:
        self._elapsed[games], self._idle[games], self._must_serve[games] = 0, 0, True
        self._lives[games] = lives[games]
