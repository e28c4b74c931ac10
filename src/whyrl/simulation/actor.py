"""Any player, as something that acts in real episodes and, where it can, answers what-if questions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.catalog.algorithms import find_algorithm
from whyrl.core.protocols import Policy, policy_outputs
from whyrl.core.records import RawObservation, View
from whyrl.core.rules import PlanningState
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.players.baselines import RandomPolicy
from whyrl.players.function_policy import FunctionPolicy
from whyrl.players.user_function import UserFunction
from whyrl.runs.players import is_search_baseline
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of

PolicyOutputs = dict[str, Any]
"""The result of a policy's `inspect`: `value`, `q_values`, `probabilities` and so on, where it has them."""
_MAX_PROBED_STATES = 200


class Observed(NamedTuple):
    """What one episode shows the player at one step."""

    env: CheckedEnv
    observation: Any  # as the environment gave it
    obs: np.ndarray  # [observation size]: encoded and stacked; empty if nothing needs it
    legal: np.ndarray  # [mask size] bool


class Actor:
    """Chooses the actions of a player. A function is assumed to have a memory until `probe` has tested it.

    Args:
        eval_setup: The environment, and the player unless one of the next two replaces it.
        policy: A policy with no memory, such as a constant action.
        function: A function with no memory, whose actions need no check.

    Attributes:
        has_memory: Whether it must be shown every step of an episode, one episode at a time. That also
            covers a player that samples its actions.
        is_batched: Whether `choose` takes several episodes at once.
        can_query: Whether `query` gives the actions that it would really take.
        searches: Whether it runs a tree search, which makes each action expensive.
        plans_from_snapshots: Whether that search needs the real environment, which imagined states lack.
        outputs: If this is a list, `choose` appends to it what the policy computed at each step.
    """

    def __init__(
        self,
        eval_setup: EvalSetup,
        *,
        policy: Policy | None = None,
        function: Callable[..., Any] | None = None,
    ) -> None:
        player, env_factory, env_spaces = eval_setup.player, eval_setup.env_factory, eval_setup.env_spaces
        self._env_factory, self._spaces, self._function = env_factory, env_spaces, function
        self.function_policy: FunctionPolicy | None = None
        self.has_memory = self.searches = needs_rules = False
        self.outputs: list[PolicyOutputs] | None = None
        self.policy: Policy
        if policy:
            self.policy = policy
        elif function:
            self.policy = FunctionPolicy(function, env_spaces)
        elif isinstance(player, TrainedAgent):
            algorithm = find_algorithm(player.settings.algorithm)
            self.policy = eval_setup.make_policy()
            self.searches = algorithm.searches
            needs_rules = algorithm.needs_rules
            self.has_memory = player.settings.is_recurrent or saved_policy_of(player).refresh is not None
        elif isinstance(player, str):
            self.policy, self.has_memory = eval_setup.make_policy(), True
            self.searches = needs_rules = is_search_baseline(player)
        else:
            self.policy = self.function_policy = FunctionPolicy(player, env_spaces)
            self._function, self.has_memory = UserFunction(player, env_spaces.actions.space), True
        self._rules = env_factory.planning_rules if needs_rules else None
        self.plans_from_snapshots = self._rules is not None and env_factory.rules is not None
        self.can_query = not (self.has_memory or self.plans_from_snapshots)
        self.is_batched = self.can_query and self._function is None

    @staticmethod
    def random(eval_setup: EvalSetup, seed: int = 0) -> "Actor":
        """Return a player of random legal actions."""
        policy = RandomPolicy(eval_setup.env_spaces.actions, np.random.default_rng(seed))
        return Actor(eval_setup, policy=policy)

    @property
    def takes_raw_observations(self) -> bool:
        """Whether `choose` reads `Observed.observation`, and not `obs`."""
        return self._function is not None and not self.is_batched

    def probe(self, obs: np.ndarray, legal: np.ndarray, taken: np.ndarray) -> None:
        """Test whether the user's function has a memory or takes batches, on steps at which it has acted."""
        layout, function_policy = self._spaces.observations, self.function_policy
        if function_policy is None or layout.images or any(part.leaf.convert for part in layout.parts):
            return
        if function_policy.takes_position:
            return
        rows = np.unique(np.linspace(0, len(obs) - 1, _MAX_PROBED_STATES).astype(int))
        view = View(obs[rows], legal[rows])
        function_policy.probe(view)
        self.can_query = function_policy.is_deterministic and np.allclose(
            function_policy.act(view), taken[rows], atol=1e-4
        )
        self.has_memory = not self.can_query
        self.is_batched = self.can_query and function_policy.is_vectorized

    def choose(self, batch: Sequence[Observed]) -> list[Any]:
        """Return a member of the action space for each episode."""
        env, observation = batch[0].env, batch[0].observation
        if self._function is not None and not self.is_batched:
            if env.elapsed == 0 and isinstance(self._function, UserFunction):
                self._function.begin_episode()
            return [self._function(observation, env.mask, env.position())]
        obs, legal = np.array([each.obs for each in batch]), np.array([each.legal for each in batch])
        view = self.view(obs, legal, np.array([each.env.elapsed for each in batch]))
        if self.is_batched and self.outputs is None:
            return self._spaces.actions.decode(self.policy.act(view))
        raw = RawObservation(observation, env.mask, env.position())
        view = view._replace(raw=raw)
        if (
            self._rules
            and self.plans_from_snapshots
            and (positions := self._rules.position_from(*raw)) is not None
        ):
            view = view._replace(planning_state=PlanningState(self._rules, positions))
        if self.outputs is not None:
            self.outputs.append(self.inspect(view))
        action = self.policy.act(view)
        if self.plans_from_snapshots and self._env_factory.single_instance:  # The search has stepped it.
            env.restore(raw.position)
        return self._spaces.actions.decode(action)

    def view(self, obs: np.ndarray, legal: np.ndarray, elapsed: np.ndarray | int) -> View:
        """Return the policy's input for observations that need not have occurred. `legal` may be one row."""
        if len(legal) != len(obs):
            legal = legal.repeat(len(obs), 0)
        view = View(obs, legal, None, np.full(len(obs), elapsed) if isinstance(elapsed, int) else elapsed)
        if self._rules is None or self.plans_from_snapshots:
            return view
        positions = self._rules.position_from(obs[:, -self._spaces.observations.frame_size :])
        assert positions is not None
        return view._replace(planning_state=PlanningState(self._rules, positions))

    def query(self, obs: np.ndarray, legal: np.ndarray, elapsed: np.ndarray | int) -> np.ndarray:
        """Return the actions [rows, width] for such observations, clipped to the action space."""
        action, layout = self.policy.act(self.view(obs, legal, elapsed)), self._spaces.actions
        return layout.from_env_values(layout.to_env_values(action)) if layout.num_continuous else action

    def inspect(self, view: View) -> PolicyOutputs:
        """Return what the policy reports about a batch of one. It never acts, so no state changes."""
        return policy_outputs(self.policy, view)
