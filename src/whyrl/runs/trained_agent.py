"""`whyrl.load` and the agent that it returns, which takes an environment's own observations."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.catalog.adaptation import adapt_to_algorithm
from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import built_in_name, find_environment
from whyrl.config import user_code
from whyrl.config.player_names import require_refresh, require_simulations
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, notice
from whyrl.core.protocols import inspect_policy
from whyrl.core.records import View
from whyrl.core.rules import PlanningState, Rules
from whyrl.core.spaces.tree import extract_mask
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import diagnose_env
from whyrl.envs.inspection.probe import EnvProbe
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.runs.folder import RunFolder
from whyrl.runs.logged_rows import RowCodec
from whyrl.runs.policy_file import SavedPolicy, locate_policy, read_policy, read_policy_settings

_PETTINGZOO_KEYS = {"observation", "action_mask"}


class TrainedAgent:
    """A saved policy that acts on one environment's own observations. `whyrl.load` returns one.

    It acts greedily, except in Rock-Paper-Scissors, where it samples its throws. It never learns.
    """

    def __init__(self, saved: SavedPolicy, *, seed: int | None = None) -> None:
        self._saved = saved
        self._rules: Rules | None = None  # loaded when they are first needed
        self._observations, self._actions = saved.env_spaces.observations, saved.env_spaces.actions
        self._task = saved.env_spaces.task
        self._is_turn_based = self._task.kind is TaskKind.TURN_BASED_GAME
        # A built-in board's rules give the legal moves, so an agent that does not search uses them too.
        is_built_in_board = self._is_turn_based and built_in_name(saved.settings.env) is not None
        self._uses_rules = find_algorithm(saved.settings.algorithm).needs_rules or is_built_in_board
        self._should_warn_of_position, self._should_warn_of_mask = True, saved.saw_masks
        self._policy = saved.fork(seed)
        columns = saved.settings.policy_columns
        self._rows = columns and RowCodec(columns, saved.env_spaces, has_env=bool(saved.settings.env))
        self.reset()

    def __repr__(self) -> str:
        return (
            f"<{self.settings.algorithm_label} agent for {self.settings.env or 'a log'}, "
            f"after {self.steps:,} steps>"
        )

    @property
    def settings(self) -> Settings:
        """The settings that it was trained with."""
        return self._saved.settings

    @property
    def steps(self) -> int:
        """The number of environment steps that it was trained for."""
        return self._saved.steps

    @property
    def observation_space(self) -> Any:
        """The Gymnasium space of the observations that it takes."""
        return self._observations.space

    @property
    def action_space(self) -> Any:
        """The Gymnasium space of the actions that it returns."""
        return self._actions.space

    def reset(self, *, seed: int | None = None) -> None:
        """Start an episode.

        This matters only to an agent with a memory: stacked frames, a recurrent network, `time_feature`,
        a blind MuZero, or a policy from a log with delays.

        Args:
            seed: Makes an agent that samples its actions repeat them.
        """
        if seed is not None:
            self._policy = self._saved.fork(seed)
        self._stack: np.ndarray | None = None
        self._elapsed = 0

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        """Return the best action among those that `action_mask`, or a mask inside the observation, allows.

        Args:
            observation: What the environment's `reset` or `step` returned, not a batch. A policy from a
                log takes a dict from each column's name to its value, and returns such a dict.
            action_mask: 1 for each legal action and 0 for the others.
            position: Your game's own state, an OpenSpiel state, or what your environment's `snapshot()`
                returns. An agent needs it to search in an environment that is not built in.
        """
        view = self._view(observation, action_mask, position)
        self._stack, self._elapsed = view.obs, self._elapsed + 1
        return self._decode(self._policy.act(view), observation)

    def inspect(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> dict[str, Any]:
        """Return the action that `act` would take and the numbers behind it, without changing any memory.

        Call it before `act`, which moves an agent with a memory on to its next step.

        The arguments are those of `act`. The keys are `action`, `value`, and whichever the agent has of
        `q_values`, `probabilities` and `visit_counts` (each in the order of `actions`), `mean` and `std`.
        docs/rps.md lists the keys that attention-dqn adds.
        """
        actions = self._actions
        details = dict(inspect_policy(self._policy, self._view(observation, action_mask, position)))
        decision = {"action": self._decode(details.pop("choice"), observation), **details}
        if actions.width == 1 and not actions.num_continuous and not self._rows:
            decision["actions"] = actions.decode(np.arange(actions.mask_size)[:, None])
        return decision

    def as_bot(self, player_id: int) -> Any:
        """Return a `pyspiel.Bot` that plays this agent's game as `player_id`, from any state."""
        from whyrl.players.games import EncodingPolicy
        from whyrl.players.matrix_games import FrameStackPolicy
        from whyrl.players.openspiel_bots import as_matrix_game_bot, as_turn_based_bot

        if self._task.kind is TaskKind.REPEATED_MATRIX_GAME:
            policy = FrameStackPolicy(self._saved.fork(None), self._observations.frames)
            return as_matrix_game_bot(policy, player_id)
        game, env = self._env_factory().game, self.settings.env
        if game is None:
            raise InputError(f"Only an agent for a game can be a bot, and this one is for {env}.")
        return as_turn_based_bot(EncodingPolicy(self._saved.fork(), self._observations), game, env, player_id)

    def _decode(self, action: np.ndarray, observation: Any) -> Any:
        rows = self._rows
        return rows.decode(action) if rows and rows.is_row(observation) else self._actions.decode(action)[0]

    def _view(self, observation: Any, action_mask: Any, position: Any) -> View:
        layout = self._observations
        observation, mask_in_observation = self._split_mask(observation)
        if action_mask is None:
            action_mask = mask_in_observation
        if self._rows and self._rows.is_row(observation):
            obs = self._rows.encode(observation)
        else:
            obs = np.empty((1, layout.frame_size), layout.dtype)
            layout.encode(observation, obs[0])
        if non_finite := layout.find_non_finite(obs):
            _, name = non_finite
            raise InputError(f"The agent cannot act on this observation: {name} is NaN or infinite.")
        legal = self._actions.encode_mask(action_mask)
        if action_mask is not None and not self._actions.has_legal_action(legal):
            raise InputError("The action mask leaves no legal action.")
        planning_state = (
            self._planning_state(observation, action_mask, position) if self._uses_rules else None
        )
        if planning_state:
            legal = legal & planning_state.rules.observe(planning_state.positions).legal[0]
            if not legal.any():
                raise InputError("There is no legal action in this position.")
        elif action_mask is None and self._should_warn_of_mask:
            self._should_warn_of_mask = False
            notice("This agent was trained with action masks. Pass action_mask=, or it may act illegally.")
        if layout.frames > 1:
            obs = initial_stack(obs, layout.frames) if self._stack is None else push_frame(self._stack, obs)
        return View(obs, legal[None], planning_state, np.array([self._elapsed]))

    def _split_mask(self, observation: Any) -> tuple[Any, Any]:
        """Return the observation to encode, and the action mask that was inside it, or None."""
        is_pettingzoo = isinstance(observation, Mapping) and set(observation) == _PETTINGZOO_KEYS
        if is_pettingzoo and self._is_turn_based and isinstance(self._observations.space, spaces.Box):
            return observation["observation"], observation["action_mask"]
        return observation, extract_mask(observation, self._saved.env_spaces.mask_path)

    def _planning_state(self, observation: Any, action_mask: Any, position: Any) -> PlanningState | None:
        if self._rules is None and (position is not None or built_in_name(self.settings.env)):
            self._rules = self._load_rules()
        if self._rules:
            positions = self._rules.position_from(observation, action_mask, position)
            if positions is not None:
                return PlanningState(self._rules, positions)
        if self._should_warn_of_position:
            self._should_warn_of_position = False
            notice("Without position=, this agent cannot search, so its network chooses alone.")
        return None

    @user_code.temporary_import_paths()
    def _load_rules(self) -> Rules | None:
        env_factory, _ = adapt_to_algorithm(
            find_algorithm(self.settings.algorithm),
            diagnose_env(self._env_factory()).env_factory,
            EnvProbe(self.observation_space, self.action_space),
            self.settings,
        )
        return env_factory.planning_rules

    @user_code.temporary_import_paths()
    def _env_factory(self) -> EnvFactory:
        return find_environment(self.settings.env, self.settings.env_args, self.settings.max_episode_steps)


@user_code.temporary_import_paths()
def load(
    agent: str | os.PathLike[str],
    *,
    simulations: int | None = None,
    refresh: int | None = None,
    allow_import: bool = False,
    encoder: Any = None,
) -> TrainedAgent:
    """Load a trained agent.

    No code is imported, unless the policy has an algorithm or an encoder from a user's file, or searches in a
    user's game. Such code is imported only if you have named it before, or pass `allow_import`.

    Args:
        agent: A policy file, a run folder, or "zoo:NAME". A run folder stands for its best policy, or for its
            latest if it has no best.
        simulations: The number of simulations for each move, if the agent searches.
        refresh: Makes a MuZero agent blind. It sees only the first observation after `reset()` and every
            `refresh`-th after that, and predicts the others with its model.
        allow_import: Whether to import the code that the policy file names.
        encoder: The agent's encoder class, if it has moved or has no importable name.
    """
    path = locate_policy(agent)
    settings, _ = read_policy_settings(path, allow_import=allow_import)
    overrides: dict[str, Any] = {"encoder": user_code.declare(encoder)} if encoder else {}
    if simulations is not None:
        require_simulations(simulations)
        overrides["play_simulations"] = int(simulations)
    if refresh is not None:
        require_refresh(refresh)
        if not find_algorithm(settings.algorithm).has_latent_space:
            raise InputError(
                f"Only muzero has a model to play blind with, and {agent} is {settings.algorithm_label}."
            )
    return TrainedAgent(replace(read_policy(path, **overrides), refresh=refresh))


def saved_policy_of(agent: TrainedAgent) -> SavedPolicy:
    """Return an agent's policy, spaces and settings, for code that acts on whole batches."""
    return agent._saved


def run_folder_of(player: Any) -> RunFolder | None:
    """Return the run folder that holds a player's policy file, or None if there is none."""
    path = saved_policy_of(player).path if isinstance(player, TrainedAgent) else None
    if path is None:
        return None
    folder = RunFolder(path.parent.parent)
    return folder if path.parent == folder.policies and folder.run_json.exists() else None
