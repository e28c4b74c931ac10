"""Opening an environment for one player, with the settings and spaces that the player needs."""

import contextlib
import copy
import weakref
from collections.abc import Mapping
from typing import Any

from whyrl.catalog.adaptation import adapt_environment, adapt_to_algorithm, open_environment
from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import declare_environment, task_of
from whyrl.catalog.variables import declared_variables
from whyrl.config import user_code
from whyrl.config.env_settings import EnvSettings
from whyrl.config.files import merge
from whyrl.config.validation import validate, validate_fields
from whyrl.core.errors import InputError, short_repr
from whyrl.core.protocols import Policy, VecEnv
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.rps.arguments import evaluation_args
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.rollout.single_env import SingleEnv
from whyrl.runs.players import LoadedPlayer, is_search_baseline, make_policy
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of

_SEARCH_ACTION_GRID = 9  # the values that `mcts` and `minimax` try for each continuous action


class EvalSetup:
    """An environment that has been opened and checked for one player.

    Args:
        player: What `load_player` returned.
        env: The environment, or None for the one that an agent was trained on.
        env_args: Arguments of the environment's constructor, added to an agent's own.
        overrides: Values for the fields of `EnvSettings`, such as `seed`.
        allow_import: Whether to import the environment's code if only the agent's file names it.

    Attributes:
        settings: The environment's settings. For a trained agent, they are based on its own.
    """

    def __init__(
        self,
        player: LoadedPlayer,
        env: object,
        env_args: Mapping[str, Any],
        overrides: Mapping[str, Any],
        *,
        allow_import: bool = False,
    ) -> None:
        settings = _settings(player, env, env_args, overrides)
        if allow_import:
            user_code.allow(settings.env)
        self._open(player, settings)

    def variant(self, player: LoadedPlayer, env_args: Mapping[str, Any]) -> "EvalSetup":
        """Return the same task for any player, with `env_args` merged into the environment's arguments."""
        task = self.settings.model_dump(include={"env", "env_args", "max_episode_steps", "seed", "success"})
        task["env_args"] = merge(task["env_args"], env_args)
        if isinstance(player, TrainedAgent):
            settings: EnvSettings = validate(type(player.settings), player.settings.to_dict() | task)
        else:
            settings = validate_fields(EnvSettings, _player_defaults(player) | task, owner="eval")
        variant = copy.copy(self)
        variant._open(player, settings)
        return variant

    def _open(self, player: LoadedPlayer, settings: EnvSettings) -> None:
        self.player, self.settings = player, settings
        diagnosis, self.env_probe = open_environment(settings, time_steps=isinstance(player, TrainedAgent))
        env_factory, self.fingerprint = diagnosis.env_factory, diagnosis.fingerprint
        weakref.finalize(self, env_factory.close)
        self.env_factory, self.env_spaces = self._adapt(env_factory)
        self.env_factory.require_no_problems()
        self.recommended_workers = self.env_probe.recommended_workers
        self.declared_variables = declared_variables(env_factory, self.env_probe)
        if isinstance(player, TrainedAgent) and player.settings.policy_columns:
            saved = saved_policy_of(player).bound_to(self.env_spaces, self.declared_variables, settings.env)
            self.player = TrainedAgent(saved)
        elif isinstance(player, TrainedAgent):
            self.env_spaces.require_compatible(saved_policy_of(player).env_spaces, settings.env)

    @property
    def first_seed(self) -> int:
        """The seed of the first episode that `whyrl.evaluate` plays."""
        return derive_seed(self.settings.seed, "evaluate")

    @property
    def plays_batches(self) -> bool:
        """Whether the player's policy can act in a `VecEnv`. If not, it needs a `single_env`."""
        return isinstance(self.player, TrainedAgent) or is_search_baseline(self.player)

    def make_policy(self) -> Policy:
        """Return a policy with a fresh memory that acts for the player in this environment."""
        seed = derive_seed(self.settings.seed, "player")
        if isinstance(self.player, TrainedAgent):
            # Whatever the kind of task, the environment encodes and stacks the observations.
            return saved_policy_of(self.player).fork(seed)
        return make_policy(self.player, self.env_factory, [seed], self.env_spaces.actions)

    def single_env(self, checked: CheckedEnv) -> SingleEnv:
        """Return an instance of the environment in the form that the player's policy acts in."""
        observations = self.env_spaces.observations if isinstance(self.player, TrainedAgent) else None
        rules = self.env_factory.planning_rules if self.plays_batches else None
        return SingleEnv(checked, self.env_spaces.actions, observations, rules=rules)

    def open_vec_env(
        self, num_envs: int, *, env_factory: EnvFactory | None = None, env_spaces: Spaces | None = None
    ) -> contextlib.closing[VecEnv]:
        """Return a context with a `VecEnv` of this environment, or of a variant of its factory or spaces."""
        return contextlib.closing(
            make_vec_env(
                env_factory or self.env_factory,
                env_spaces or self.env_spaces,
                self.settings,
                num_envs=num_envs,
                recommended_workers=self.recommended_workers,
            )
        )

    def _adapt(self, env_factory: EnvFactory) -> tuple[EnvFactory, Spaces]:
        if isinstance(self.player, TrainedAgent):
            algorithm = find_algorithm(self.player.settings.algorithm)
            return adapt_to_algorithm(algorithm, env_factory, self.env_probe, self.settings)
        kind = env_factory.task.kind
        needs_rules = kind is TaskKind.TURN_BASED_GAME or (
            kind is TaskKind.SINGLE_AGENT and is_search_baseline(self.player)
        )
        return adapt_environment(
            env_factory,
            self.env_probe,
            self.settings,
            needs_discrete_action=needs_rules,
            needs_rules=needs_rules,
        )


def _settings(
    player: LoadedPlayer, env: object, env_args: Mapping[str, Any], overrides: Mapping[str, Any]
) -> EnvSettings:
    if isinstance(player, TrainedAgent):
        return _agent_settings(player, env, env_args, overrides)
    if env is None:
        raise InputError(
            f"The player {short_repr(player)} has no environment of its own. Give one with --env."
        )
    data = {
        **_player_defaults(player),
        "env": declare_environment(env),
        "env_args": dict(env_args),
        **overrides,
    }
    return validate_fields(EnvSettings, data, owner="eval")


def _player_defaults(player: LoadedPlayer) -> dict[str, Any]:
    return {"action_grid": _SEARCH_ACTION_GRID} if is_search_baseline(player) else {}


def _agent_settings(
    agent: TrainedAgent, env: object, env_args: Mapping[str, Any], overrides: Mapping[str, Any]
) -> EnvSettings:
    """Return the agent's own settings, without those of its environment if it is put in another."""
    data = agent.settings.to_dict()
    name = data["env"] if env is None else declare_environment(env)
    if not name:
        raise InputError("This policy comes from a log. Give a simulator with --env, or a log with --data.")
    if name != data["env"]:
        data |= {"env": name, "env_args": {}, "max_episode_steps": None}
        data |= dict.fromkeys(data.keys() & {"success", "limit_cost"})
    elif task_of(name).kind is TaskKind.REPEATED_MATRIX_GAME:
        data["env_args"] = evaluation_args(data["env_args"])
    data |= {"env_args": {**data["env_args"], **env_args}, **overrides}
    return validate(type(agent.settings), data)
