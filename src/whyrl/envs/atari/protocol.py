"""The evaluation protocol of an Atari game: its `--env-arg` options, and whyrl's rules beside the game's."""

import re
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr
from whyrl.envs.arguments import require_known_arguments, require_whole_number
from whyrl.envs.factory import EnvTraits

PREFIX = "atari:"
# Without sticky actions a game has a few dozen starts, one for each number of no-ops.
ALE_TRAITS = EnvTraits(has_few_starts=True, truncates_by_protocol=True)
_MAX_FRAMES = 108_000  # half an hour, as in van Hasselt et al. 2016
_ALE_ARGUMENTS = {"repeat_action_probability": "sticky", "repeat_action": "sticky"}
_RANGES = {"size": (16, 256), "frame_skip": (1, 60), "noop_max": (0, 1000), "patience": (1, 10**9)}


def ale_module() -> ModuleType:
    """Import and return `ale_py`, silenced, or raise InputError with the command that installs it."""
    ale = import_extra("ale_py", extra="atari", purpose="An Atari game")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    return ale


def find_game(name: str) -> str:
    """Return ale-py's id for a game's name in any letter case, with or without underscores."""
    games_by_key = {game.replace("_", ""): game for game in ale_module().roms.get_all_rom_ids()}
    if (game := games_by_key.get(re.sub(r"[-_ ]", "", name.lower()))) is None:
        raise InputError(
            f"There is no Atari game {short_repr(name)}.{did_you_mean(name, games_by_key.values())}"
        )
    return game


@dataclass(frozen=True)
class AtariProtocol:
    """The preprocessing and episode rules of an Atari game. Each field is an `--env-arg`."""

    size: int = 84  # pixels along a side
    frame_skip: int = 4
    max_pool: bool = True
    noop_max: int = 30
    fire: bool = True  # FIRE is pressed for the agent in a game's first step, and after a lost life
    sticky: float = 0.0  # the probability that a frame repeats the previous frame's action
    full_action_space: bool = False
    patience: int = 3000  # A game is truncated after this many steps without a reward.

    @staticmethod
    def from_env_args(env_args: dict[str, Any]) -> "AtariProtocol":
        """Return the protocol that `env_args` describe, or raise InputError for a bad key or value."""
        types = {field.name: field.type for field in fields(AtariProtocol)}
        require_known_arguments("An Atari game", env_args, types, synonyms=_ALE_ARGUMENTS)
        for key, value in env_args.items():
            if key in _RANGES:
                require_whole_number(key, value, *_RANGES[key])
            elif types[key] is bool and type(value) is not bool:
                raise InputError(f"{key} should be true or false, not {short_repr(value)}.")
            elif key == "sticky" and (type(value) not in (float, int) or not 0 <= value <= 1):
                raise InputError(f"sticky should be a probability such as 0.25, not {short_repr(value)}.")
        return AtariProtocol(**env_args)

    @property
    def max_episode_steps(self) -> int:
        """The number of agent steps in half an hour of play."""
        return _MAX_FRAMES // self.frame_skip


def score_caveat(env_args: dict[str, Any]) -> str:
    """Return the conditions that a reader needs in order to compare a score with a paper's."""
    protocol = AtariProtocol.from_env_args(env_args)
    sticky = f"sticky actions at {protocol.sticky:g}" if protocol.sticky else "no sticky actions"
    return f"unclipped, over all lives, with {sticky} and up to {protocol.noop_max} no-ops first"


class EpisodeTracker:
    """Tracks lives and time in a batch of games, and presses FIRE where a game waits for it."""

    def __init__(
        self, protocol: AtariProtocol, action_set: list[Any], *, limit: int, lives: np.ndarray
    ) -> None:
        names = [action.name for action in action_set]
        self._fire = names.index("FIRE") if protocol.fire and "FIRE" in names else None
        self._patience, self._limit = protocol.patience, limit
        self._lives, self._must_serve = lives.copy(), np.ones(len(lives), bool)
        self._elapsed, self._steps_without_reward = np.zeros((2, len(lives)), np.int64)

    def override_with_fire(self, action: np.ndarray) -> np.ndarray:
        """Return `action` [num_envs] with FIRE in the games that have just begun or lost a life.

        Some games wait for FIRE to serve, and a greedy agent might never press it.
        """
        return action if self._fire is None else np.where(self._must_serve, self._fire, action)

    def update(
        self, reward: np.ndarray, lives: np.ndarray, done: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Count a step. Return where a game lost a life but goes on, and where one must be truncated."""
        self._elapsed = self._elapsed + 1
        self._steps_without_reward = np.where(reward == 0, self._steps_without_reward + 1, 0)
        lost_life = (lives < self._lives) & ~done
        self._must_serve, self._lives = lost_life.copy(), lives.copy()
        is_out_of_time = (self._elapsed >= self._limit) | (self._steps_without_reward >= self._patience)
        return lost_life, is_out_of_time & ~done

    def reset(self, restarted: np.ndarray, lives: np.ndarray) -> None:
        """Begin tracking a new game where `restarted` [num_envs] is true."""
        self._elapsed[restarted] = self._steps_without_reward[restarted] = 0
        self._must_serve[restarted] = True
        self._lives[restarted] = lives[restarted]
