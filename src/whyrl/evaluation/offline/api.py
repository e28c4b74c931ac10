"""Opens a log for judging one player."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.causal.logs.problem import LogProblem, read_problem, require_reward
from whyrl.config.log_columns import Column, LogColumns
from whyrl.config.log_settings import LogSettings
from whyrl.config.offline_settings import OfflineSettings
from whyrl.config.types import Float, Int
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError, join_truncated
from whyrl.core.variables import Variable
from whyrl.data.logs import columns as log_columns
from whyrl.data.logs.holdout import find_rows
from whyrl.data.logs.log import Log, read_log
from whyrl.data.logs.matching import variables_of
from whyrl.evaluation.offline.evaluator import OffPolicyEvaluator
from whyrl.evaluation.offline.players import WindowPlayer, column_policy_of, make_window_player
from whyrl.evaluation.setup import EvalSetup
from whyrl.runs.players import LoadedPlayer
from whyrl.runs.trained_agent import TrainedAgent

_BEHAVIOUR_HISTORY = 1  # A controller's last step shows most of its own state, such as a PID's integral.


class JudgingSettings(LogSettings):
    """The roles of a log's columns, and how a player is judged from it."""

    gamma: Float = Field(default=0.99, ge=0, le=1, description="The discount factor. Unset: an agent's own.")
    seed: Int = Field(default=0, ge=0, lt=2**63, description="The seed of the estimators.")


def open_log_for(
    player: LoadedPlayer,
    data: object,
    settings: Mapping[str, Any],
    env: object = None,
    env_args: Mapping[str, Any] | None = None,
    *,
    needs_verdict: bool = True,
    allow_import: bool = False,
) -> tuple[OffPolicyEvaluator, WindowPlayer]:
    """Return the estimators for the rows of a log that a player has not learned from, and that player.

    A policy from a log supplies the flags that it was trained with. Another agent, or a function that is
    given an `env`, has the log's columns matched with that environment's variables. Unless the caller
    `needs_verdict`, the log may lack a reward or new rows.
    """
    policy, inherited = column_policy_of(player), dict[str, Any]()
    if isinstance(player, TrainedAgent):
        inherited["gamma"] = player.settings.gamma
        if isinstance(player.settings, OfflineSettings) and policy:
            inherited |= player.settings.model_dump(include=set(LogSettings.model_fields) - {"columns"})
            inherited |= dict.fromkeys(("reward", "cost") if settings.keys() & {"reward", "cost"} else ())
    config = validate_fields(JudgingSettings, inherited | dict(settings), owner="eval")

    @functools.cache
    def open_env() -> EvalSetup | None:
        if policy or isinstance(player, str) or not (env or isinstance(player, TrainedAgent)):
            return None
        return EvalSetup(player, env, env_args or {}, {}, allow_import=allow_import)

    parts: tuple[Sequence[Column | Variable], ...] = (), ()
    if policy:
        parts = policy.history.columns.state, policy.history.columns.action
    elif eval_setup := open_env():
        parts = variables_of(eval_setup.env_spaces, eval_setup.declared_variables)
    state, action = ([each.name for each in part] for part in parts)
    log = read_log(
        data,
        config,
        known_variables=tuple(state),
        known_actions=tuple(action),
        may_lack_ignored="ignore" not in settings,
    )
    if needs_verdict:
        require_reward(log, "Judging a policy")
    evaluator = make_evaluator(
        read_problem(log, config.lags, kept=state if policy else log.roles.state),
        policy,
        gamma=config.gamma,
        seed=config.seed,
        may_reuse=not needs_verdict,
    )
    sample = evaluator.trajectories.windows(evaluator.steps)
    return evaluator, make_window_player(
        player, evaluator.trajectories.history, sample, open_env, config.seed
    )


def make_evaluator(
    problem: LogProblem, policy: ColumnPolicy | None, *, gamma: float, seed: int, may_reuse: bool = False
) -> OffPolicyEvaluator:
    """Return the estimators for the rows that a policy from a log has not learned from, or for all rows."""
    is_new = np.ones(len(problem.log.continues), bool)
    if policy:
        own = policy.history.columns
        names = _logged_names(problem.log, own)
        history = {name: column.history for name, column in zip(names, own.inputs, strict=True)}
        problem = problem._replace(columns=problem.columns.with_history(history))
        is_new = ~find_rows(problem.log, names, policy.digests)
    return OffPolicyEvaluator(
        with_behaviour_history(problem), is_new, gamma=gamma, seed=seed, may_reuse=may_reuse
    )


def with_behaviour_history(problem: LogProblem) -> LogProblem:
    """Return the problem with the last step in its windows, if anything in it has a delay."""
    if not problem.columns.max_history:
        return problem
    history = dict.fromkeys((column.name for column in problem.columns.inputs), _BEHAVIOUR_HISTORY)
    return problem._replace(columns=problem.columns.with_history(history))


def _logged_names(log: Log, columns: LogColumns) -> list[str]:
    """Return the log's spelling of a policy's columns, or raise InputError if their roles differ."""
    state = log_columns.find(
        {name: log.table[name] for name in log.roles.state}, (each.name for each in columns.state)
    )
    if sorted(map(log_columns.key, log.roles.action)) != sorted(
        log_columns.key(each.name) for each in columns.action
    ):
        raise InputError(
            f"The policy sets {join_truncated(each.name for each in columns.action)}, but the action of "
            f"{log.source} is {join_truncated(log.roles.action)}."
        )
    return state + log_columns.find(log.table, (each.name for each in columns.action))
