"""`whyrl.evaluate`: any player's returns on seeded episodes."""

import contextlib
import os
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyrl.catalog import DEFAULT_ALGORITHM, find_algorithm, find_environment, name_environment
from whyrl.core import user_code
from whyrl.core.errors import InputError, brief
from whyrl.core.interface import Interface
from whyrl.core.seeding import derive_seed
from whyrl.core.settings import Settings
from whyrl.core.validation import validate
from whyrl.envs.batching import survey
from whyrl.envs.checked import CheckedEnv
from whyrl.pages.film import require_writable_format
from whyrl.rollout.episodes import Player, play_in_turn
from whyrl.rollout.players import FIXED_PLAYERS, FixedPlayer, ScriptedPlayer
from whyrl.runs.trained_agent import TrainedAgent, load, saved_policy_of
from whyrl.training.filming import Camera
from whyrl.training.scoring import Scorer, warn_if_cut_off, with_an_end


@dataclass(frozen=True)
class Evaluation:
    """What `whyrl.evaluate` returns: a return and a length for each episode, in the order of their seeds."""

    env: str
    returns: list[float]
    lengths: list[int]

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def standard_error(self) -> float | None:
        """Of the mean; None for a single episode."""
        count = len(self.returns)
        return statistics.stdev(self.returns) / count**0.5 if count > 1 else None


def evaluate(
    player: str | os.PathLike[str] | TrainedAgent | Callable[..., Any],
    env: str | Callable[..., Any] | None = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    max_episode_steps: int | None = None,
    video: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> Evaluation:
    """Plays `episodes` greedy episodes. With the same `seed`, every player meets the same ones.

    `player` is a run, a policy file, a loaded agent, "random", "first", or a function from an observation
    to an action (itself, or as "file.py:function"). `env` defaults to the one that an agent was trained on.
    `video`, a .gif or .mp4 file, gets the first episode.
    """
    if video is not None:
        require_writable_format(Path(video))
    if isinstance(player, os.PathLike) or (isinstance(player, str) and _names_an_agent(player)):
        player = load(player, allow_import=allow_import)
    chosen = {"eval_episodes": episodes, "seed": seed}
    chosen |= {} if max_episode_steps is None else {"max_episode_steps": max_episode_steps}
    settings = _settings(player, env, dict(env_args or {}), chosen)
    if allow_import:
        user_code.allow(settings.env)
    recipe = find_environment(settings.env, settings.env_args, settings.max_episode_steps)
    is_agent = isinstance(player, TrainedAgent)
    found = survey(recipe, time_steps=is_agent and settings.workers is None)
    interface = find_algorithm(settings.algorithm).interface(
        found.observation_space, found.action_space, settings
    )
    episodes, first_seed = settings.eval_episodes, derive_seed(settings.seed, "evaluate")

    if isinstance(player, TrainedAgent):
        saved = saved_policy_of(player)
        interface.require_like(saved.interface, settings.env)
        scorer = Scorer(recipe, interface, settings, episodes=episodes, useful_workers=found.useful_workers)
        with contextlib.closing(scorer):
            played = scorer.play(saved.policy, first_seed=first_seed)
        assert played is not None
    else:
        with contextlib.closing(CheckedEnv(with_an_end(recipe))) as copy:
            played = play_in_turn(
                copy, _fresh(player, interface, seed), episodes=episodes, first_seed=first_seed
            )
        warn_if_cut_off(recipe, played)
    if video is not None:
        Camera(recipe, interface.observations).record(
            Path(video), _fresh(player, interface, seed), seed=first_seed
        )
    return Evaluation(settings.env, *played)


def _names_an_agent(name: str) -> bool:
    return name not in FIXED_PLAYERS and (Path(name).exists() or not user_code.is_code_name(name))


def _settings(player: object, env: object, env_args: dict[str, Any], chosen: dict[str, Any]) -> Settings:
    """An agent's own, less what belongs to its old environment if it is given another."""
    if isinstance(player, TrainedAgent):
        data = player.settings.as_data()
    elif env is None:
        raise InputError(f"The player {brief(player)} has no environment of its own. Give one with --env.")
    else:
        data = {"algorithm": DEFAULT_ALGORITHM, "env": ""}
    if env is not None and (name := name_environment(env)) != data["env"]:
        data |= {"env": name, "env_args": {}, "max_episode_steps": None}
    data |= {"env_args": data["env_args"] | env_args, **chosen}
    return validate(find_algorithm(data["algorithm"]).settings, data)


def _fresh(player: Any, interface: Interface, seed: int) -> Player:
    if isinstance(player, TrainedAgent):
        return TrainedAgent(saved_policy_of(player))  # The caller's may be in the middle of an episode.
    if player in FIXED_PLAYERS:
        return FixedPlayer(player, interface.actions, derive_seed(seed, "player"))
    function = user_code.resolve(user_code.declare(player)) if isinstance(player, str) else player
    if not callable(function):
        raise InputError(
            f"{brief(player)} is not a player. Give a run, an agent, a function, random or first."
        )
    return ScriptedPlayer(function, interface.actions)
