"""Compares the policy with another on the same episodes, and finds the states where they part."""

import contextlib
from dataclasses import dataclass

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.audits.score import Score
from whyrl.core.intervals import mean_interval
from whyrl.evaluation.setup import EvalSetup
from whyrl.simulation.actions import MIN_DISTANCE
from whyrl.simulation.episodes import Trace
from whyrl.simulation.judge import Judge
from whyrl.simulation.simulator import Simulator, until
from whyrl.simulation.vocabulary import Vocabulary

_TIME_SHARE, _MIN_EPISODES, _NUM_DIVERGENCES, _NUM_REGIONS = 0.12, 10, 4, 3
_QUANTILES, _MIN_LIFT = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9), 0.1


@dataclass(frozen=True)
class Divergence:
    """The first step of an episode at which the two policies act differently, and how each then fares."""

    seed: int  # for `reset`
    step: int
    state: dict[str, float | bool | str] | None
    actions: list[str]  # the audited policy's first, as in the next two
    returns: list[float]
    endings: list[str]


@dataclass(frozen=True)
class Region:
    """Some visited states in which the two policies disagree more than elsewhere."""

    condition: str
    share: float  # of the visited states
    disagreement: float


@dataclass(frozen=True)
class Comparison:
    """The audited policy minus the other, over episodes with the same seeds."""

    player: str
    score: Score  # the other's
    difference: float
    interval: tuple[float, float] | None  # 95%
    verdict: str  # "better", "worse", "the same" or "cannot tell"
    disagreement: float | None  # the fraction of the visited states in which their actions differ
    regions: list[Region]
    divergences: list[Divergence]


def compare_with(context: AuditContext, other_setup: EvalSetup, name: str) -> Comparison:
    """Return the comparison with the player of `other_setup`, which is called `name`."""
    vocabulary = Vocabulary(other_setup, context.vocabulary.user_names)
    record = context.vocabulary.has_few_variables
    context.simulator.release_instances()
    with contextlib.closing(Simulator(other_setup)) as simulator:
        judge = Judge(simulator, vocabulary)
        judge.note_ordinary_rewards([episode.trace for episode in context.episodes])
        (first,) = simulator.play([context.script(0)], record=record)
        if record:
            simulator.actor.probe(first.obs[:-1], first.legal[:-1], vocabulary.actions.encode(first.actions))
        indices = until(context.deadline(_TIME_SHARE), range(1, len(context.episodes)), minimum=_MIN_EPISODES)
        traces = [first, *simulator.play(map(context.script, indices), record=False)]
        disagrees = _disagreement(context, simulator, vocabulary)
    differences = context.returns[: len(traces)] - [trace.total_reward for trace in traces]
    interval = mean_interval(differences)
    verdict = "cannot tell"
    if interval and (interval[0] > 0 or interval[1] < 0):
        verdict = "better" if interval[0] > 0 else "worse"
    elif interval and not differences.any():
        verdict = "the same"
    largest = np.argsort(-np.abs(differences), kind="stable")[: 2 * _NUM_DIVERGENCES].tolist()
    divergences = {}
    for index in largest:
        if found := _divergence(
            context, context.episodes[index].trace, traces[index], judge.ending(traces[index])
        ):
            divergences[repr((found.step, found.state, found.returns))] = found
    return Comparison(
        name,
        Score.of(judge, traces),
        float(differences.mean()),
        interval,
        verdict,
        None if disagrees is None else float(disagrees.mean()),
        [] if disagrees is None else _regions(context, disagrees),
        list(divergences.values())[:_NUM_DIVERGENCES],
    )


def _disagreement(context: AuditContext, simulator: Simulator, vocabulary: Vocabulary) -> np.ndarray | None:
    """Return whether the other player acts differently in each visited state, if it can be asked."""
    visited, ours, theirs = context.visited, context.vocabulary, vocabulary.state.layout
    if visited is None or not simulator.actor.can_query or theirs.frames > ours.state.layout.frames:
        return None
    legal = visited.legal
    if vocabulary.actions.layout.mask_size != legal.shape[1]:  # It has another grid of actions.
        if not legal.all():
            return None
        legal = vocabulary.actions.layout.encode_mask(None)[None]
    action = simulator.actor.query(
        np.ascontiguousarray(visited.obs[:, -theirs.size :]), legal, visited.elapsed
    )
    return _differ(
        context,
        ours.actions.layout.to_env_values(visited.action),
        vocabulary.actions.layout.to_env_values(action),
    )


def _differ(context: AuditContext, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether actions [rows, variables], in the environment's units, differ by enough to count."""
    actions = context.vocabulary.actions
    half_range = np.diff(actions.layout.bounds, axis=0)[0] / 2
    is_choice = [variable.num_classes > 0 for variable in actions.variables]
    tolerance = np.where(is_choice, 0.5, MIN_DISTANCE * np.where(half_range < 1e29, half_range, 1))
    return (np.abs(first - second) > tolerance).any(1)


def _regions(context: AuditContext, disagrees: np.ndarray) -> list[Region]:
    """Return, for a few variables, the condition on each that best sets the disagreements apart."""
    assert context.visited is not None
    vocabulary, scored = context.vocabulary, []
    for column, values in enumerate(context.visited.state.T):
        variable, conditions = vocabulary.variables[column], {}
        if variable.num_classes:
            conditions = {
                f"is {vocabulary.describe(column, value)}": values == value for value in np.unique(values)
            }
        for threshold in () if variable.num_classes else np.quantile(values, _QUANTILES):
            rounded = float(f"{threshold:.4g}" if 100 <= abs(threshold) < 1000 else f"{threshold:.3g}")
            text = vocabulary.describe(column, rounded)
            conditions |= {f"is above {text}": values > rounded, f"is below {text}": values < rounded}
        regions = [
            Region(f"{variable.name} {text}", float(inside.mean()), float(disagrees[inside].mean()))
            for text, inside in conditions.items()
            if inside.any() and disagrees[inside].mean() > disagrees.mean() + _MIN_LIFT
        ]
        lifts = [(region.disagreement - disagrees.mean()) * np.sqrt(region.share) for region in regions]
        scored += [(max(lifts), regions[int(np.argmax(lifts))])] if regions else []
    return [region for _, region in sorted(scored, key=lambda pair: -pair[0])[:_NUM_REGIONS]]


def _divergence(context: AuditContext, ours: Trace, theirs: Trace, their_ending: str) -> Divergence | None:
    """Return where two episodes of one seed part. Until then their actions and states are alike."""
    vocabulary, length = context.vocabulary, min(ours.length, theirs.length)
    actions = vocabulary.actions
    values = [actions.raw_values(trace.actions[:length]) for trace in (ours, theirs)]
    if not len(steps := np.flatnonzero(_differ(context, *values))):
        return None
    step, state = int(steps[0]), None
    if vocabulary.has_few_variables:
        for replay in context.simulator.play(
            [ours.script._replace(actions=ours.actions, start=step, max_steps=0)]
        ):
            state = vocabulary.to_json(vocabulary.state.read(replay.obs)[0])
    return Divergence(
        ours.script.seed,
        step,
        state,
        [actions.name_values(each[step]) for each in values],
        [ours.total_reward, theirs.total_reward],
        [context.judge.ending(ours), their_ending],
    )
