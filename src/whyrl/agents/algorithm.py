"""The description of an algorithm: its settings, its classes, and what it can do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.agents.columns.agent import ColumnAgent
from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.agents.time_feature import TIMED, TimeAwareAgent, TimeAwarePolicy, TimeFeature
from whyrl.causal.factorisation import Factorisation
from whyrl.config.settings import Settings
from whyrl.config.time_feature_settings import TimeFeatureSettings
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.protocols import Agent, GoalReward, Policy
from whyrl.core.rules import Rules
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import Task, TaskKind
from whyrl.data.logs.history import History

if TYPE_CHECKING:
    from whyrl.causal.logs.trajectories import Trajectories

ONE_AGENT_TASKS = frozenset({TaskKind.SINGLE_AGENT, TaskKind.REPEATED_MATRIX_GAME})
ALL_TASKS = frozenset(TaskKind)


@dataclass(frozen=True)
class OfflineLearner:
    """How an algorithm learns from a log alone. Its settings are `OfflineSettings`.

    Attributes:
        agent_class: Builds the learner from `(settings, trajectories, steps)`, where `steps` are those that
            it may learn from. It is named as "module:name".
        defaults_for: Returns the default settings, given the learner's spaces and the number of those steps.
        improves: It tries to do better than the log, so it needs a reward and the effects of the actions.
    """

    agent_class: str
    defaults_for: Callable[[Spaces, int], dict[str, Any]]
    improves: bool = True


@dataclass(frozen=True)
class ActorRole:
    """What a copy of an agent that only acts exchanges with the learner, by the names of its saved state.

    Attributes:
        weights: The parts that `act` reads and that learning changes.
        records: A `Filling` to which `act` adds a row for each environment, for `observe` to read.
        updates_setting: The setting that counts the updates after each rollout, if there is one.
    """

    weights: tuple[str, ...] = ("policy",)
    records: tuple[str, ...] = ()
    updates_setting: str | None = "updates_per_rollout"

    @property
    def wrapped(self) -> "ActorRole":
        """This role, also with the names that its parts have inside a `TimeAwareAgent`."""
        weights, records = (
            (*names, *(f"{TIMED}/{name}" for name in names)) for names in (self.weights, self.records)
        )
        return ActorRole(weights, records, self.updates_setting)


@dataclass(frozen=True)
class Algorithm:
    """All that the rest of whyrl knows about an algorithm.

    The fields after `policy_class` declare its needs and abilities. Their defaults describe a model-free,
    off-policy algorithm for one agent and any action space.

    Attributes:
        summary: One line for `whyrl list`.
        settings: The class of its settings.
        defaults_for: Returns the default settings that depend on an environment's spaces.
        agent_class: Builds the learner from `(env_spaces, settings)`. Given as "module:name", it is imported
            on first use, so that listing the algorithms does not load PyTorch. None if it needs a log.
        policy_class: Builds a policy from `(env_spaces, settings)`, for saved weights to be loaded into.
        needs_discrete_action: It chooses one discrete action per step, so other action spaces are converted.
        tasks: The kinds of task that it can be trained on.
        on_policy: It can learn only from rollouts of its current policy.
        needs_rules: It looks ahead with the environment's own rules, also when it is evaluated.
        searches: It acts by tree search. Its agent takes the rules, or None, as a third argument.
        has_world_model: It fits a causal world model. Its settings are `CausalSettings`, and its agent is a
            `WorldModelLearner` that takes the environment's variables as a third argument.
        has_latent_space: It learns latent states and their dynamics, so it can act without observations.
        predicts_opponent: In a repeated matrix game, `inspect` gives its attention over past steps and its
            prediction of the opponent's action.
        needs_continuous_action: Every entry of its action is a number between two finite bounds.
        choices_for: Yields the settings that depend on how an environment behaves, where it has no preset.
        offline: How it learns from a log, if it can.
        actor_role: How actors on Ray collect its experience, if they can.
    """

    summary: str
    settings: type[Settings]
    defaults_for: Callable[[Spaces], dict[str, Any]]
    agent_class: str | Callable[..., Agent] | None
    policy_class: str | Callable[..., Policy]
    needs_discrete_action: bool = False
    tasks: frozenset[TaskKind] = ONE_AGENT_TASKS
    on_policy: bool = False
    needs_rules: bool = False
    searches: bool = False
    has_world_model: bool = False
    has_latent_space: bool = False
    predicts_opponent: bool = False
    needs_continuous_action: bool = False
    choices_for: Callable[[Spaces, EnvProfile], Iterable[Choice]] | None = None
    offline: OfflineLearner | None = None
    actor_role: ActorRole | None = None

    def supports(self, task: Task) -> bool:
        """Return whether this algorithm can be trained on the task."""
        return task.kind in self.tasks

    def make_spaces(
        self, observation_space: Any, action_space: Any, settings: Settings, players: int = 1
    ) -> Spaces:
        """Return the flat layouts in which this algorithm sees an environment's Gymnasium spaces."""
        return settings.make_spaces(
            observation_space, action_space, single_choice=self.needs_discrete_action, num_players=players
        )

    def make_agent(
        self,
        env_spaces: Spaces,
        settings: Settings,
        rules: Rules | None = None,
        variables: Factorisation | None = None,
        goal_reward: GoalReward | None = None,
    ) -> Agent:
        """Return a new learner. `goal_reward` is given only if its settings ask for hindsight relabelling."""
        assert self.agent_class is not None
        build = _imported(self.agent_class)
        if columns := settings.policy_columns:
            return ColumnAgent(build(History(columns).spaces, settings), env_spaces, settings)
        if feature := _time_feature(env_spaces, settings):
            return TimeAwareAgent(build(feature.env_spaces, settings), feature, settings.num_envs)
        if goal_reward:
            return build(env_spaces, settings, goal_reward=goal_reward)
        if self.has_world_model:
            return build(env_spaces, settings, variables)
        if self.searches:
            return build(env_spaces, settings, rules)
        return build(env_spaces, settings)

    def make_offline_agent(
        self, env_spaces: Spaces, settings: Settings, trajectories: "Trajectories", steps: np.ndarray
    ) -> ColumnAgent:
        """Return a new learner for some steps of a log."""
        assert self.offline is not None
        return ColumnAgent(
            _imported(self.offline.agent_class)(settings, trajectories, steps), env_spaces, settings
        )

    def make_policy(self, env_spaces: Spaces, settings: Settings) -> Policy:
        """Return a new policy with untrained weights."""
        build = _imported(self.policy_class)
        if columns := settings.policy_columns:
            return ColumnPolicy(build(History(columns).spaces, settings), columns, env_spaces)
        if feature := _time_feature(env_spaces, settings):
            return TimeAwarePolicy(build(feature.env_spaces, settings), feature)
        return build(env_spaces, settings)


def _time_feature(env_spaces: Spaces, settings: Settings) -> TimeFeature | None:
    if isinstance(settings, TimeFeatureSettings) and settings.time_feature:
        return TimeFeature(env_spaces, settings, settings.time_feature)
    return None


def _imported(builder: str | Callable[..., Any]) -> Callable[..., Any]:
    return resolve_name(builder) if isinstance(builder, str) else builder
