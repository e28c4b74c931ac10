"""What is being explained: a policy in a one-player environment, in terms of its variables."""

from typing import Any

import numpy as np

from whyrl.catalog import factorise, find_algorithm
from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.rules import PlanningState
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.horizons import steps_that_count
from whyrl.explanations.settings import USUAL_GAMMA, ExplainSettings
from whyrl.players.function_policy import FunctionPolicy
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of


class ExplainContext:
    def __init__(self, player: Any, eval_setup: EvalSetup, settings: ExplainSettings) -> None:
        self.eval_setup, self.settings = eval_setup, settings
        self.variables, self.env_spaces = factorise(
            eval_setup.env_factory, eval_setup.env_probe, eval_setup.env_spaces, settings
        )
        self.schema, self.actions = self.variables.schema, self.env_spaces.actions
        self.action_variables = self.schema.action
        self.env_factory, self.limit = eval_setup.env_factory, eval_setup.env_factory.max_episode_steps
        self.saved = saved_policy_of(player) if isinstance(player, TrainedAgent) else None
        self.policy: Policy = self.saved.policy if self.saved else FunctionPolicy(player, self.env_spaces)
        own_gamma = self.saved.settings.gamma if self.saved else USUAL_GAMMA
        self.gamma = own_gamma if settings.gamma is None else settings.gamma
        self.name = f"The {eval_setup.settings.algorithm} agent" if self.saved else "The policy"
        self.searches = hasattr(self.policy, "search")
        self._rules = (
            self.env_factory.planning_rules
            if find_algorithm(eval_setup.settings.algorithm).needs_rules
            else None
        )

    @property
    def searches_only_for_real(self) -> bool:
        """It plans from snapshots, which an imagined state does not have."""
        return self._rules is not None and self.env_factory.rules is not None

    @property
    def shares_env(self) -> bool:
        """Whether its search moves the only copy of the environment, in which the episode is played too."""
        return self.searches_only_for_real and self.env_factory.single_instance is not None

    def try_out(self, view: View) -> None:
        if isinstance(self.policy, FunctionPolicy):
            self.policy.probe(view)

    def look_ahead(self, horizon: int) -> float:
        return steps_that_count(self.gamma, horizon)

    def view(self, obs: np.ndarray, legal: np.ndarray) -> View:
        """Of states that may never have happened."""
        if self._rules is None or self.searches_only_for_real:
            return View(obs, legal)
        positions = self._rules.position_from(obs[:, -self.env_spaces.observations.frame_size :])
        assert positions is not None
        return View(obs, legal, PlanningState(self._rules, positions))

    def real_view(self, obs: np.ndarray, legal: np.ndarray, observation: Any, env: CheckedEnv) -> View:
        if self._rules is None or not self.searches_only_for_real:
            return self.view(obs, legal)
        positions = self._rules.position_from(observation, env.mask, env.position())
        return View(obs, legal, None if positions is None else PlanningState(self._rules, positions))
