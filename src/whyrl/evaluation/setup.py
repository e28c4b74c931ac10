"""One player in one environment: the settings that they meet under, and the player in each needed form."""

import weakref
from collections.abc import Mapping
from typing import Any

from whyrl.catalog import (
    DEFAULT_ALGORITHM,
    GAME_ALGORITHM,
    adapt_to_algorithm,
    declare_environment,
    declared_variables,
    find_algorithm,
)
from whyrl.config import user_code
from whyrl.config.settings import Settings
from whyrl.config.validation import validate
from whyrl.core.errors import InputError, short_repr
from whyrl.core.protocols import Act
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.arguments import evaluation_args
from whyrl.envs.rps.game import RPS
from whyrl.players.baselines import FixedPlayer, ScriptedPlayer
from whyrl.players.games import ContenderAsPlayer, fixed_contender
from whyrl.rollout.episodes import Player
from whyrl.runs.players import BOT_PREFIX, LoadedPlayer
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.training.run_setup import open_environment

_GRID_FOR_LOOKING_AHEAD = 9


class EvalSetup:
    def __init__(
        self,
        player: LoadedPlayer,
        env: object,
        env_args: Mapping[str, Any],
        chosen: Mapping[str, Any],
        *,
        allow_import: bool = False,
    ) -> None:
        self._player = player
        self.settings = settings = _settings(player, env, env_args, chosen)
        if allow_import:
            user_code.allow(settings.env)
        is_agent = isinstance(player, TrainedAgent)
        probed, found = open_environment(settings, time_steps=is_agent)
        env_factory, self.fingerprint = probed.env_factory, probed.fingerprint
        weakref.finalize(self, env_factory.close)
        algorithm = find_algorithm(
            GAME_ALGORITHM if env_factory.num_players == 2 and not is_agent else settings.algorithm
        )
        self.env_factory, self.env_spaces = adapt_to_algorithm(algorithm, env_factory, found, settings)
        self.env_factory.require_no_problems()
        self.env_probe, self.recommended_workers = found, found.recommended_workers
        self.declared_variables = declared_variables(env_factory, found)
        if isinstance(player, TrainedAgent):
            self.env_spaces.require_compatible(saved_policy_of(player).env_spaces, settings.env)
        elif (
            isinstance(player, str)
            and player.startswith(BOT_PREFIX)
            and env_factory.num_players == 1
            and env_factory.name != RPS
        ):
            raise InputError(
                f"{player} plays only two-player games and rps, and {settings.env} has one player."
            )

    def batched_player(self) -> Act | None:
        """None for a player of raw observations, which takes one episode at a time."""
        if isinstance(self._player, TrainedAgent):
            return saved_policy_of(self._player).fork(self._seed).act
        if not _looks_ahead(self._player):
            return None
        contender = fixed_contender(str(self._player), self._seed)

        def act(view: View) -> Any:
            assert view.planning_state is not None
            return contender.choose(view.planning_state)[:, None]

        return act

    def single_player(self) -> Player:
        """A new one each time: the caller's agent may be in the middle of an episode."""
        player, rules, actions = self._player, self.env_factory.planning_rules, self.env_spaces.actions
        if isinstance(player, TrainedAgent):
            return TrainedAgent(saved_policy_of(player), rules, seed=self._seed)
        if not isinstance(player, str):
            return ScriptedPlayer(player, actions)
        if _looks_ahead(player):
            assert rules is not None
            return ContenderAsPlayer(fixed_contender(player, self._seed), rules, actions)
        return FixedPlayer(player, actions, self._seed)

    @property
    def _seed(self) -> int:
        return derive_seed(self.settings.seed, "player")


def _looks_ahead(player: LoadedPlayer) -> bool:
    return isinstance(player, str) and player.startswith(("mcts", "minimax"))


def _settings(
    player: LoadedPlayer, env: object, env_args: Mapping[str, Any], chosen: Mapping[str, Any]
) -> Settings:
    """An agent's own, less what belongs to its old environment if it is given another."""
    if isinstance(player, TrainedAgent):
        data = player.settings.to_dict()
    elif env is None:
        raise InputError(
            f"The player {short_repr(player)} has no environment of its own. Give one with --env."
        )
    elif _looks_ahead(player) and declare_environment(env) != RPS:
        data = {"algorithm": GAME_ALGORITHM, "env": "", "action_grid": _GRID_FOR_LOOKING_AHEAD}
    else:
        data = {"algorithm": DEFAULT_ALGORITHM, "env": ""}
    if env is not None and (name := declare_environment(env)) != data["env"]:
        data |= {"env": name, "env_args": {}, "max_episode_steps": None}
    elif data["env"] == RPS:
        data["env_args"] = evaluation_args(data["env_args"])
    data |= {"env_args": {**data["env_args"], **env_args}, **chosen}
    return validate(find_algorithm(data["algorithm"]).settings, data)
