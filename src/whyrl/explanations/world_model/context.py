"""The policy and the environment that a world model is fitted to, in terms of the model's variables."""

import contextlib
from dataclasses import replace

import numpy as np

from whyrl.catalog.variables import factorise
from whyrl.core.protocols import Policy, VecEnv
from whyrl.core.records import View
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.horizons import discount_cutoff_steps
from whyrl.explanations.settings import ExplainSettings
from whyrl.viz.progress import ProgressDisplay


class ModelContext:
    """What fitting a model and imagining in it need.

    Attributes:
        real: The real episode, and the simulator that played it.
        settings: Those of the question, merged with those of the agent and of any cached model.
        variables: Converts between observations or actions and named variables, and holds the reward rules.
        schema: The names and types of the world model's inputs and outputs.
        function_policy: The same object as `policy` if the player is a function, else None.
    """

    def __init__(self, real: ExplainContext, settings: ExplainSettings) -> None:
        self.real, self.settings, self.eval_setup = real, settings, real.eval_setup
        self.env_factory = self.eval_setup.env_factory
        self.time_limit = real.time_limit
        self.gamma = real.gamma
        self.variables, self.env_spaces = factorise(
            self.env_factory, self.eval_setup.env_probe, self.eval_setup.env_spaces, settings
        )
        vocabulary = real.vocabulary
        state = vocabulary.variables if vocabulary.user_names.variables else self.variables.schema.state
        action = (
            vocabulary.actions.variables if vocabulary.user_names.actions else self.variables.schema.action
        )
        self.variables.rename(state, action)
        self.schema, self.actions, self.actor = self.variables.schema, real.actions, real.actor
        self.policy, self.function_policy = real.actor.policy, real.actor.function_policy

    def discount_cutoff_steps(self, min_steps: int) -> float:
        """Return the number of steps after which the discount is negligible, and at least `min_steps`."""
        return discount_cutoff_steps(self.gamma, min_steps)

    def open_vec_env(self, num_envs: int, time_limit: int | None) -> contextlib.closing[VecEnv]:
        """Return a context manager for `num_envs` environments that truncate episodes at `time_limit`."""
        self.real.simulator.release_instances()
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
