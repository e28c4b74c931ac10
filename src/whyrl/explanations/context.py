"""The policy and the single-agent environment that a world model explains, in terms of named variables."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.variables import factorise
from whyrl.core.protocols import Policy, VecEnv
from whyrl.core.records import View
from whyrl.core.rules import PlanningState, Rules
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.actions import NamedActions
from whyrl.explanations.horizons import discount_cutoff_steps
from whyrl.explanations.settings import DEFAULT_GAMMA, ExplainSettings
from whyrl.players.function_policy import FunctionPolicy
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.viz.progress import ProgressDisplay

ExplainedPlayer = TrainedAgent | Callable[..., Any]
"""A loaded agent, or a function from an observation to an action."""


class ExplainContext:
    """A policy, its environment and the settings of the explanation.

    Attributes:
        variables: Converts between observations or actions and named variables, and holds the reward rules.
        schema: The names and types of the world model's inputs and outputs.
        function_policy: The same object as `policy` if the player is a function, else None.
        policy_searches: Whether the policy runs a tree search, which makes each action expensive.
        search_rules: The simulator that the policy searches in, if it needs one.
    """

    def __init__(self, player: ExplainedPlayer, eval_setup: EvalSetup, settings: ExplainSettings) -> None:
        self.eval_setup, self.settings, self.env_factory = eval_setup, settings, eval_setup.env_factory
        self.time_limit = self.env_factory.max_episode_steps
        self.variables, self.env_spaces = factorise(
            self.env_factory, eval_setup.env_probe, eval_setup.env_spaces, settings
        )
        self.schema = self.variables.schema
        self.actions = NamedActions(self.env_spaces.actions, self.schema.action)

        self.policy: Policy
        self.function_policy: FunctionPolicy | None = None
        self.search_rules: Rules | None = None
        if isinstance(player, TrainedAgent):
            algorithm = find_algorithm(player.settings.algorithm)
            self.policy, self.policy_searches = saved_policy_of(player).policy, algorithm.searches
            if algorithm.needs_rules:
                self.search_rules = self.env_factory.planning_rules
            default_gamma = player.settings.gamma
        else:
            self.policy = self.function_policy = FunctionPolicy(player, self.env_spaces)
            self.policy_searches, default_gamma = False, DEFAULT_GAMMA
        self.gamma = default_gamma if settings.gamma is None else settings.gamma

    @property
    def plans_from_snapshots(self) -> bool:
        """Whether the policy searches from snapshots of the real environment, which imagined states lack."""
        return self.search_rules is not None and self.env_factory.rules is not None

    def discount_cutoff_steps(self, min_steps: int) -> float:
        """Return the number of steps after which the discount is negligible, and at least `min_steps`."""
        return discount_cutoff_steps(self.gamma, min_steps)

    def imagined_view(self, obs: np.ndarray, legal: np.ndarray) -> View:
        """Return the policy's input for a batch of observations that need not have really occurred."""
        if self.search_rules is None or self.plans_from_snapshots:
            return View(obs, legal)
        positions = self.search_rules.position_from(obs[:, -self.env_spaces.observations.frame_size :])
        assert positions is not None
        return View(obs, legal, PlanningState(self.search_rules, positions))

    def open_vec_env(self, num_envs: int, time_limit: int | None) -> contextlib.closing[VecEnv]:
        """Return a context manager for `num_envs` environments that truncate episodes at `time_limit`."""
        env_factory = replace(self.env_factory, max_episode_steps=time_limit)
        return self.eval_setup.open_vec_env(num_envs, env_factory=env_factory, env_spaces=self.env_spaces)

    def policy_with_progress(self, display: ProgressDisplay, label: str, total_steps: int) -> Policy:
        """Return the policy, wrapped so that its steps advance a progress bar."""
        return _ProgressPolicy(self.policy, display, label, total_steps)


class _ProgressPolicy:
    """Passes on a policy's actions, and advances a progress bar by the number of them."""

    def __init__(self, policy: Policy, display: ProgressDisplay, label: str, total_steps: int) -> None:
        self._policy, self._display, self._label = policy, display, label
        self._steps, self._total_steps = 0, total_steps

    def act(self, view: View) -> np.ndarray:
        self._steps += len(view.obs)
        self._display.advance(self._label, min(self._steps / self._total_steps, 1))
        return self._policy.act(view)
