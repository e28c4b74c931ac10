"""The settings of a run that learns from a log, and that log."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.adaptation import adapt_environment, open_environment
from whyrl.catalog.algorithms import ALGORITHMS, find_algorithm
from whyrl.catalog.variables import declared_variables
from whyrl.causal.logs.problem import LogProblem, read_problem, require_reward
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.config.files import merge
from whyrl.config.log_columns import LogColumns
from whyrl.config.offline_settings import OfflineSettings
from whyrl.config.validation import check_settings_apply, validate
from whyrl.core.errors import InputError
from whyrl.core.protocols import Agent, GoalReward
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.variables import Variables
from whyrl.data.logs.holdout import digest_rows, training_rows
from whyrl.data.logs.log import read_log
from whyrl.data.logs.matching import bind, own_spaces, variables_of
from whyrl.envs.factory import EnvFactory
from whyrl.training.run_setup import apply_user_settings


@dataclass(frozen=True)
class TrainingLog:
    """A log that has been read and split, and the environment that scores its policies, if there is one."""

    problem: LogProblem
    is_training: np.ndarray  # [rows] bool
    digests: np.ndarray  # of those rows
    env_factory: EnvFactory | None
    env_spaces: Spaces
    columns: LogColumns  # bound to `env_spaces`


@dataclass(frozen=True)
class OfflineSetup:
    """Everything that is known about such a run before its first step."""

    settings: OfflineSettings
    algorithm: Algorithm
    log: TrainingLog
    trajectories: Trajectories
    steps: np.ndarray  # those that the learner may see

    @property
    def env_spaces(self) -> Spaces:
        """The spaces that the policy acts in: the environment's, or else the log's own."""
        return self.log.env_spaces

    @property
    def digest(self) -> str:
        """A digest of the steps that the learner sees, by which a resume knows them again."""
        reward = self.trajectories.reward[self.steps].astype(np.float32)
        return hashlib.sha256(self.log.digests.tobytes() + reward.tobytes()).hexdigest()[:16]

    def make_agent(self, goal_reward: GoalReward | None) -> Agent:
        """Return a new learner."""
        agent = self.algorithm.make_offline_agent(
            self.env_spaces, self.settings, self.trajectories, self.steps
        )
        agent.policy.digests[:] = self.log.digests
        return agent


def offline_settings(user_settings: Mapping[str, Any]) -> OfflineSettings:
    """Return the user's settings with no further defaults, or raise InputError if they cannot take a log."""
    algorithm = find_algorithm(user_settings["algorithm"])
    if algorithm.offline is None:
        names = [name for name, other in ALGORITHMS.items() if other.offline]
        hint = (
            " It can start from one, with --demonstrations LOG."
            if "demonstrations" in algorithm.settings.model_fields
            else ""
        )
        raise InputError(
            f"{user_settings['algorithm']} cannot learn from a log alone. Use auto, {', '.join(names)}.{hint}"
        )
    if user_settings.get("start_from"):
        raise InputError(
            "A run on a log starts afresh, so it takes no --from. To train for longer, use whyrl resume."
        )
    settings = validate(algorithm.settings, user_settings)
    assert isinstance(settings, OfflineSettings)
    return settings


def read_training_log(data: object, settings: OfflineSettings) -> TrainingLog:
    """Read and split a log, and match it with the settings' environment, if they name one."""
    env_factory, declared = None, Variables()
    state: list[str] = []
    action: list[str] = []
    if settings.env:
        diagnosis, env_probe = open_environment(settings, time_steps=False)
        env_factory, env_spaces = adapt_environment(diagnosis.env_factory, env_probe, settings)
        declared = declared_variables(env_factory.require_no_problems(), env_probe) or declared
        state, action = ([each.name for each in part] for part in variables_of(env_spaces, declared))
    log = read_log(data, settings, known_variables=tuple(state), known_actions=tuple(action))
    can_be_judged = "reward" in log.roles.outcomes
    is_training = training_rows(log, settings.held_out if can_be_judged else 0.0)
    problem = read_problem(log, settings.lags, among=is_training)
    digests = digest_rows(log, [column.name for column in problem.columns.inputs], is_training)
    columns = problem.columns.model_copy(update={"num_digests": len(digests)})
    if env_factory:
        columns = bind(columns, env_spaces, declared, settings.env)
    else:
        env_spaces = settings.make_spaces(*own_spaces(columns))
    return TrainingLog(problem, is_training, digests, env_factory, env_spaces, columns)


def resolve_offline_setup(
    user_settings: Mapping[str, Any], log: TrainingLog, *, resuming: bool = False
) -> OfflineSetup:
    """Return the setup of a run, with defaults filling in what the user left out, or raise InputError."""
    provisional, algorithm = offline_settings(user_settings), find_algorithm(user_settings["algorithm"])
    assert algorithm.offline is not None
    if algorithm.offline.improves:
        require_reward(log.problem.log, provisional.algorithm)
        if log.problem.closed_loops:
            raise InputError(
                "No better policy can be learned from this log. "
                f"{log.problem.closed_loops[0]} bc can still copy its controller."
            )
    trajectories = log.problem.trajectories()
    steps = np.flatnonzero(log.is_training[trajectories.rows] & trajectories.is_whole)
    defaults = algorithm.offline.defaults_for(trajectories.history.spaces, len(steps))
    base = validate(algorithm.settings, defaults | {"num_envs": 1, "threads": 1, "precision": "float32"})
    settings = apply_user_settings(
        base, merge(user_settings, {"log_columns": log.columns.model_dump()}), provisional
    )
    assert isinstance(settings, OfflineSettings)
    if not resuming and "changes" not in user_settings:
        changed = [key for key in user_settings if getattr(settings, key) != getattr(base, key)]
        check_settings_apply(settings, trajectories.history.spaces, changed=changed, given=user_settings)
    return OfflineSetup(settings, algorithm, log, trajectories, steps)
