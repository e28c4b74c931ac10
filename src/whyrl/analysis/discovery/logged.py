"""Prepares a log for discovery: groups its twin sensors, and finds its closed loops and its delays."""

from collections.abc import Sequence

import numpy as np

from whyrl.analysis.discovery.datasets import Dataset, make_eval_setup
from whyrl.analysis.discovery.settings import DiscoverySettings
from whyrl.catalog.variables import factorise
from whyrl.causal.discovery.discoverer import check_enough_steps, min_rows
from whyrl.causal.logs.closed_loop import closed_loops, describe_closed_loop
from whyrl.causal.logs.delays import find_delays
from whyrl.causal.logs.environment import read_log_of
from whyrl.causal.logs.steps import MAX_STEPS, Lag, LoggedSteps
from whyrl.causal.logs.twins import find_twins
from whyrl.causal.transitions import MAX_VARIABLES
from whyrl.core.errors import InputError, notice
from whyrl.data.logs.log import Log, read_log
from whyrl.viz.formatting import format_count, join_words

_MIN_CHANGES = 20


def read_dataset(data: object, env: object, settings: DiscoverySettings, *, allow_import: bool) -> Dataset:
    """Read transitions from a log. If `env` is given, it names the unnamed state columns."""
    if settings.agent:
        raise InputError("Give an agent to collect with, or logged data, not both.")
    names = settings.names
    if env is None:
        log = read_log(data, settings)
    else:
        setup = make_eval_setup(env, settings, allow_import)
        schema = factorise(setup.env_factory, setup.env_probe, setup.env_spaces, settings)[0].schema
        log = read_log_of(schema, data, settings)
        if log.roles.state[0].startswith("observation"):
            names = tuple(variable.name for variable in schema.state)
    if not log.roles.action:
        notice(
            f"No column of {log.source} is called action. If some columns are actions, "
            "name them with --actions."
        )
    steps = LoggedSteps(log, names=names, first=settings.steps)
    try:
        check_enough_steps(int(steps.has_next.sum()), steps.schema, settings, stages=settings.stages)
    except InputError as error:
        raise InputError("\n  ".join([f"{error} This is how the log was read:", *log.describe()])) from None

    cautions: list[str] = []
    if twins := find_twins(steps):
        log, names, cautions = _without_twins(log, steps.schema.input_names, twins)
        steps = LoggedSteps(log, names=names, first=settings.steps)
    shares = closed_loops(steps)
    cautions += [
        f"{describe_closed_loop(steps.schema.input_names[index], share)} Its edges are undecided, and other "
        "edges may run through its controller."
        for index, share in shares.items()
    ]
    if shares and (settings.fit or settings.stages > 1):
        raise InputError(f"A world model cannot be fitted to this log. {cautions[-1]}")

    found, max_lag = find_delays(steps, settings.lags if settings.discovers else 0, excluded=shares)
    lags = _affordable(steps, list(found), settings.stages)
    if len(lags) < len(found):
        cautions.append(
            f"{format_count(len(found) - len(lags), 'delay')} had to be left out, "
            "for lack of unbroken rows or "
            "of room among the variables. Other variables may get their edges."
        )
    if max_lag < settings.lags and steps.history.any() and settings.discovers:
        cautions.append(
            f"The log has too few long segments to show a delay of more than {format_count(max_lag, 'row')}."
        )
    seldom = _seldom_changed(steps, lags)
    if rare := [name for index, name in enumerate(steps.schema.input_names) if index in seldom]:
        cautions.append(
            f"With fewer than {_MIN_CHANGES} changes of {join_words(rare)}, "
            "the log cannot show that an effect is absent. Those edges are undecided."
        )
    summary = [*log.describe(), f"delays: searched up to {format_count(max_lag, 'row')}"]
    if len(steps.rows) == MAX_STEPS < (settings.steps or steps.num_usable):
        summary.append(f"An even sample of {MAX_STEPS:,} steps is used.")
    return Dataset(
        log.source,
        steps.schema_with(lags),
        steps.transitions(lags),
        has_next=steps.has_next[steps.steps_with(lags)],
        unidentified=tuple(shares),
        seldom_changed=seldom,
        summary=summary,
        cautions=cautions,
    )


def _seldom_changed(steps: LoggedSteps, lags: Sequence[Lag]) -> tuple[int, ...]:
    """Return the indices of the inputs that do change, but only a few times, as in a step test."""
    sources = [*range(len(steps.schema.inputs)), *(index for index, _ in lags)]
    changes = [np.count_nonzero(np.diff(steps.input_column(index)[steps.rows])) for index in sources]
    return tuple(index for index, count in enumerate(changes) if 0 < count < _MIN_CHANGES)


def _without_twins(
    log: Log, names: list[str], twins: dict[int, list[int]]
) -> tuple[Log, tuple[str, ...], list[str]]:
    """Return the log with only the first twin of each group, its state's names, and cautions."""
    roles, first_of = log.roles, {other: first for first, others in twins.items() for other in others}
    kept = {column: names[index] for index, column in enumerate(roles.state) if index not in first_of}
    next_state = {column: next_column for column, next_column in roles.next_state.items() if column in kept}
    left_out = log.left_out | {
        names[other]: f"the twin of {names[first]}" for other, first in first_of.items()
    }
    cautions = [
        f"{join_words(names[index] for index in (first, *others))} measure the same thing, "
        "so the graph has only "
        f"{names[first]}. Its edges may belong to any of them."
        for first, others in twins.items()
    ]
    roles = roles._replace(state=list(kept), next_state=next_state)
    return log._replace(roles=roles, left_out=left_out), tuple(kept.values()), cautions


def _affordable(steps: LoggedSteps, lags: Sequence[Lag], stages: int) -> list[Lag]:
    """Return as many of the lags, in their order, as the limit on variables and the number of steps allow."""
    schema, kept = steps.schema, list[Lag]()
    for lag in lags[: MAX_VARIABLES - len(schema.inputs) - len(schema.outcomes)]:
        num_steps = steps.has_next[steps.steps_with([*kept, lag])].sum()
        if num_steps >= stages * min_rows(len(schema.inputs) + len(kept) + 1):
            kept.append(lag)
    return sorted(kept)
