"""A saved policy as the user meets it: raw observations in, the environment's own actions out."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.catalog import adapt_to_algorithm, built_in_name, find_algorithm, find_environment
from whyrl.config import user_code
from whyrl.config.player_names import require_refresh, require_simulations
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, notice
from whyrl.core.records import View
from whyrl.core.rules import PlanningState, Rules
from whyrl.core.spaces.tree import extract_mask
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.diagnosis import diagnose_env
from whyrl.envs.rps.game import RPS
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.envs.vector.vectorization import EnvProbe
from whyrl.runs.folder import RunFolder
from whyrl.runs.policy_file import SavedPolicy, locate_policy, read_policy, read_policy_settings


class TrainedAgent:
    """What `whyrl.load` returns. It is greedy, except in rps, and nothing it sees changes its weights."""

    def __init__(self, saved: SavedPolicy, rules: Rules | None = None, *, seed: int | None = None) -> None:
        self._saved, self._rules = saved, rules
        # On a built-in board the rules give the legal moves, which spares a learned model the mask too.
        on_a_board = saved.env_spaces.num_players == 2 and built_in_name(saved.settings.env) is not None
        self._uses_rules = find_algorithm(saved.settings.algorithm).needs_rules or on_a_board
        self._warned = False
        self._observations, self._actions = saved.env_spaces.observations, saved.env_spaces.actions
        self._policy = saved.fork(seed)
        self.reset()
        self._expects_mask = saved.saw_masks

    def __repr__(self) -> str:
        return f"<{self.settings.algorithm} agent for {self.settings.env}, after {self.steps:,} steps>"

    @property
    def settings(self) -> Settings:
        return self._saved.settings

    @property
    def steps(self) -> int:
        """The environment steps it was trained on."""
        return self._saved.steps

    @property
    def observation_space(self) -> Any:
        return self._observations.space

    @property
    def action_space(self) -> Any:
        return self._actions.space

    def reset(self, *, seed: int | None = None) -> None:
        """Begins an episode. It matters only to an agent with memory: stacked frames, a GRU, or a blindfold.

        One that draws its actions by lot, as in rps, repeats them only if it is given a `seed`.
        """
        if seed is not None:
            self._policy = self._saved.fork(seed)
        self._stack: np.ndarray | None = None
        self._elapsed = 0

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        """The best action, among those that `action_mask`, or a mask inside the observation, allows.

        To search in anything but a built-in environment, an agent also needs the `position`: your game's
        own, an OpenSpiel state, or what your environment's `snapshot()` returns.
        """
        view = self._view(observation, action_mask, position)
        self._stack, self._elapsed = view.obs, self._elapsed + 1
        return self._actions.decode(self._policy.act(view))[0]

    def inspect(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> dict[str, Any]:
        """What `act` would do next, and why: `action`, `value`, and whichever it has of `q_values`,
        `probabilities` and `visit_counts` (in the order of `actions`), `mean` and `std`. docs/rps.md has
        what attention-dqn adds. The agent's memory is left as it is."""
        view = self._view(observation, action_mask, position)
        policy, actions = self._policy, self._actions
        found = policy.inspect(view)
        choice = found.pop("choice") if "choice" in found else policy.act(view)
        found = {"action": actions.decode(choice)[0], **found}
        if actions.width == 1 and not actions.num_continuous:
            found["actions"] = actions.decode(np.arange(actions.mask_size)[:, None])
        return found

    def as_bot(self, player_id: int) -> Any:
        """An OpenSpiel Bot for this agent's game. It plays from whatever state it is handed."""
        from whyrl.players.games import PolicyContender
        from whyrl.players.openspiel_bots import as_bot, as_throwing_bot

        if self.settings.env == RPS:
            return as_throwing_bot(partial(TrainedAgent, self._saved), player_id)
        game, env = self._env_factory().game, self.settings.env
        if game is None:
            raise InputError(f"Only an agent for a game can be a bot, and this one is for {env}.")
        return as_bot(PolicyContender(self._saved.fork(), self._observations), game, env, player_id)

    def _env_factory(self) -> EnvFactory:
        return find_environment(self.settings.env, self.settings.env_args, self.settings.max_episode_steps)

    def _situation(self, observation: Any, action_mask: Any, position: Any) -> PlanningState | None:
        if self._rules is None and (position is not None or built_in_name(self.settings.env)):
            found, env_factory = (
                EnvProbe(self.observation_space, self.action_space),
                diagnose_env(self._env_factory()).env_factory,
            )
            env_factory, _ = adapt_to_algorithm(
                find_algorithm(self.settings.algorithm), env_factory, found, self.settings
            )
            self._rules = env_factory.planning_rules
        if (
            self._rules
            and (positions := self._rules.position_from(observation, action_mask, position)) is not None
        ):
            return PlanningState(self._rules, positions)
        if not self._warned:
            self._warned = True
            notice("Without position=, this agent cannot search, so its network chooses alone.")
        return None

    def _view(self, observation: Any, action_mask: Any, position: Any) -> View:
        layout = self._observations
        is_pettingzoo = isinstance(observation, Mapping) and set(observation) == {
            "observation",
            "action_mask",
        }
        if is_pettingzoo and self._saved.env_spaces.num_players == 2 and isinstance(layout.space, spaces.Box):
            own_mask, observation = observation["action_mask"], observation["observation"]
        else:
            own_mask = extract_mask(observation, self._saved.env_spaces.mask_path)
        action_mask = own_mask if action_mask is None else action_mask
        obs = np.empty((1, layout.frame_size), layout.dtype)
        layout.encode(observation, obs[0])
        if found := layout.find_non_finite(obs):
            raise InputError(f"The agent cannot act on this observation: {found[1]} is NaN or infinite.")
        legal = self._actions.encode_mask(action_mask)
        if action_mask is not None and not self._actions.has_legal_action(legal):
            raise InputError("The action mask leaves no legal action.")
        planning_state = self._situation(observation, action_mask, position) if self._uses_rules else None
        if planning_state:
            allowed = planning_state.rules.observe(planning_state.positions).legal[0]
            if not (legal := legal & allowed).any():
                raise InputError("There is no legal action in this position.")
        elif action_mask is None and self._expects_mask:
            self._expects_mask = False
            notice("This agent was trained with action masks. Pass action_mask=, or it may act illegally.")
        if layout.frames > 1:
            obs = initial_stack(obs, layout.frames) if self._stack is None else push_frame(self._stack, obs)
        return View(obs, legal[None], planning_state, np.array([self._elapsed]))


def load(
    agent: str | os.PathLike[str],
    *,
    simulations: int | None = None,
    refresh: int | None = None,
    allow_import: bool = False,
    encoder: Any = None,
) -> TrainedAgent:
    """Opens a policy file, a run folder's best policy (its latest if it has no best), or "zoo:NAME".

    `simulations` sets the strength of an agent that searches. With `refresh`, a MuZero agent is blind: it
    looks at only the first observation after `reset()` and every `refresh`-th, and imagines the rest.

    No code runs, unless the policy has an encoder of the user's, or searches in a game of theirs. That is
    imported only if you have named it before or pass `allow_import`. If an encoder has moved, or has no
    importable name, give it as `encoder`.
    """
    path = locate_policy(agent)
    settings, _ = read_policy_settings(path)
    if allow_import:
        user_code.allow(settings.encoder, settings.env)
    replaced: dict[str, Any] = {"encoder": user_code.declare(encoder)} if encoder else {}
    if simulations is not None:
        require_simulations(simulations)
        replaced["play_simulations"] = int(simulations)
    if refresh is not None:
        require_refresh(refresh)
        if settings.algorithm != "muzero":
            raise InputError(
                f"Only muzero has a model to play blind with, and {agent} is {settings.algorithm}."
            )
    return TrainedAgent(replace(read_policy(path, **replaced), refresh=refresh))


def saved_policy_of(agent: TrainedAgent) -> SavedPolicy:
    """For the rest of whyrl, which acts on whole batches."""
    return agent._saved


def run_folder_of(player: Any) -> RunFolder | None:
    """Return the run folder that a player's policy file lies in, if any."""
    path = saved_policy_of(player).path if isinstance(player, TrainedAgent) else None
    run = path and RunFolder(path.parent.parent)
    return run if path and run and path.parent == run.policies and run.run_json.exists() else None
