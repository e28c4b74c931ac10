"""Reads a log as a decision problem: its columns, the history that its delays need, and its limits."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.blind_spots import find_blind_spot
from whyrl.causal.logs.closed_loop import closed_loops, describe_closed_loop
from whyrl.causal.logs.delays import find_delays
from whyrl.causal.logs.steps import LoggedSteps
from whyrl.causal.logs.trajectories import Trajectories, all_steps, describe_columns
from whyrl.causal.logs.twins import find_twins
from whyrl.config.log_columns import LogColumns
from whyrl.core.errors import InputError, join_truncated
from whyrl.data.logs.columns import key
from whyrl.data.logs.log import Log
from whyrl.viz.formatting import format_count

MIN_STEPS = 200
# Earlier readings tell a hidden disturbance from the effect of an action. Older ones than these must explain
# more, since each says only a little, and as inputs they cost more than that is worth.
_RECENT_LAGS, _MIN_SHARE_OF_READING = 3, 0.1


class LogProblem(NamedTuple):
    """A log with its decision process."""

    log: Log
    steps: LoggedSteps
    columns: LogColumns
    closed_loops: list[str]  # a sentence on each action whose effect the log cannot show
    blind_spot: str | None  # a sentence, if its missing rows are unlike the others
    max_lag: int  # the longest delay that was looked for

    def trajectories(self) -> Trajectories:
        """Return the steps, with the windows of `columns`."""
        return Trajectories(self.log, self.steps, self.columns)

    def describe(self) -> list[str]:
        """Return lines that say how the log was understood."""
        columns = self.columns
        actions = (
            f"{each.name} ({'/'.join(each.variable.categories)})"
            if 0 < len(each.values) <= 8
            else f"{each.name} ({each.low:.4g} to {each.high:.4g})"
            for each in columns.action
        )
        history = ", ".join(f"{each.history} of {each.name}" for each in columns.inputs if each.history)
        return [
            f"state: {join_truncated((column.name for column in columns.state), limit=30)}",
            f"action: {', '.join(actions)}",
            *([f"outcomes: {', '.join(used)}"] if (used := self._outcomes) else []),
            *self.log.describe(),
            f"earlier values: {history or 'none'}, from a search over {format_count(self.max_lag, 'row')}",
            *filter(None, [self.blind_spot]),
        ]

    @property
    def _outcomes(self) -> list[str]:
        return [name for name in self.log.roles.outcomes if name in ("reward", "terminated")]


def read_problem(
    log: Log, max_lag: int, *, among: np.ndarray | bool = True, kept: Collection[str] = ()
) -> LogProblem:
    """Return the problem that a log poses, or raise InputError. Its structure is found `among` some rows.

    Of twin sensors, only the first is in the state, and any that are named in `kept`.
    """
    require_actions(log)
    steps, sample = all_steps(log), LoggedSteps(log, among=among, for_model=False)
    if sample.has_next.sum() < MIN_STEPS:
        reason = (
            f"{sample.has_next.sum():,} steps are too few: it takes {MIN_STEPS}, and thousands to do well."
        )
        raise InputError("\n  ".join([f"{reason} This is how the log was read:", *log.describe()]))
    names = sample.schema.input_names
    twins = {other: first for first, others in find_twins(sample).items() for other in others}
    dropped = [index for index in twins if key(names[index]) not in map(key, kept)]
    log = log._replace(
        left_out=log.left_out | {names[each]: f"the twin of {names[twins[each]]}" for each in dropped}
    )
    loops = closed_loops(sample)
    delays, history = find_delays(sample, max_lag, excluded={*twins, *loops}), dict[str, int]()
    for (index, lag), share in delays.lags.items():
        if index >= len(sample.schema.state) or lag <= _RECENT_LAGS or share >= _MIN_SHARE_OF_READING:
            history[names[index]] = max(lag, history.get(names[index], 0))
    columns = describe_columns(steps, left_out=dropped).with_history(history)
    sentences = [describe_closed_loop(names[index], share) for index, share in loops.items()]
    return LogProblem(log, steps, columns, sentences, find_blind_spot(log, steps), delays.max_lag)


def require_actions(log: Log) -> None:
    """Raise InputError unless the log has an action."""
    if not log.roles.action:
        raise InputError(
            f"No column of {log.source} is called action. Name the action's columns with --actions. "
            f"The columns are {join_truncated(log.roles.all)}."
        )


def require_reward(log: Log, purpose: str) -> None:
    """Raise InputError unless the log has a reward."""
    if "reward" not in log.roles.outcomes:
        raise InputError(
            f"{purpose} needs a reward, and {log.source} has no column of that name. "
            "Name one with --reward COLUMN or --cost COLUMN."
        )
