"""Distils the policy into rules, and measures how well they stand for it."""

import itertools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium import spaces

from whyrl.audits.context import AuditContext
from whyrl.audits.inputs import CONSTANT, IGNORED, InputUse
from whyrl.audits.rules.fitting import TreeFitter
from whyrl.audits.rules.search import TreeSearch
from whyrl.audits.rules.source import RulesWriter
from whyrl.audits.rules.tree import count_leaves
from whyrl.audits.score import Score, TaskResult
from whyrl.core.json_format import INLINE, OMITTED
from whyrl.simulation.actions import MIN_DISTANCE
from whyrl.simulation.simulator import until
from whyrl.simulation.visited import VisitedStates

# Rules are faithful if they agree this often, and lose no more than this share of the gain over random play.
MIN_AGREEMENT, _MAX_LOSS = 0.9, 0.02
_MAX_INPUTS = 24
_SEARCH_END, _SCORING_SHARE, _MIN_SHARE = 0.95, 0.04, 0.2
_RECORDED_EPISODES, _COMPARED_STATES, _COMPARED_WITH_SEARCH = 20, 4000, 300


@dataclass(frozen=True, kw_only=True)
class Rules:
    """A tree, and its score on the policy's scored episodes, which the search for it never used."""

    leaves: int
    score: Annotated[Score, INLINE]
    policy_return: float  # on the same episodes
    agreement: float  # the fraction of the policy's states in which the rules take its action
    agreement_on_own_states: float | None  # None if the policy cannot be asked about other states
    keeps_score: bool
    is_faithful: bool
    sentences: list[str]
    file: str
    source: Annotated[str, OMITTED]


def why_no_rules(context: AuditContext) -> str | None:
    """Return the reason why no tree can be fitted to this policy, if there is one."""
    if context.visited is None:
        return "Rules need an observation of up to 1,000 numbers, with no image, text, sequence or graph."
    is_one_choice = isinstance(context.vocabulary.actions.layout.space, spaces.Discrete)
    if not context.visited.legal.all() and not is_one_choice:
        return "Rules can respect an action mask only if the action is a single choice."
    return None


def distil_rules(context: AuditContext, task: TaskResult, uses: list[InputUse] | None, file: str) -> Rules:
    """Return the rules that the rest of the audit's time finds. They are to be written to `file`."""
    visited, vocabulary, actions = context.visited, context.vocabulary, context.vocabulary.actions
    assert visited is not None
    names, varies = [variable.name for variable in vocabulary.variables], np.ptp(visited.state, axis=0) > 0
    columns = np.setdiff1d(np.flatnonzero(varies), vocabulary.mask_columns).tolist()
    if uses is not None:
        columns = sorted(
            [names.index(use.variable) for use in uses if use.use not in (IGNORED, CONSTANT)][:_MAX_INPUTS]
        )
    has_masks = (
        isinstance(actions.layout.space, spaces.Discrete) and context.simulator.instance().mask is not None
    )
    has_masks |= not visited.legal.all()
    writer = RulesWriter(vocabulary, has_masks=has_masks)
    fitter = TreeFitter(vocabulary, columns, np.where(varies, visited.state.std(0), 1.0), has_masks=has_masks)
    deadline = max(context.time_at(_SEARCH_END), context.deadline(_MIN_SHARE))
    search = TreeSearch(context, fitter, writer, gain=task.gain, deadline=deadline)
    tree = search.run()

    actor, simulator = search.actor(tree), context.simulator
    indices = until(
        context.deadline(_SCORING_SHARE), range(len(context.episodes)), minimum=min(5, len(context.episodes))
    )
    scripts = map(context.script, indices)
    recorded = simulator.play(itertools.islice(scripts, _RECORDED_EPISODES), actor=actor)
    score = Score.of(context.judge, recorded + simulator.play(scripts, actor=actor, record=False))
    policy_return = float(context.returns[: score.episodes].mean())

    function, frames = writer.function(tree), visited.obs[:, -vocabulary.state.layout.frame_size :]
    observations = vocabulary.state.layout.decode(frames)
    chosen = [
        function(*each) for each in zip(observations, *([visited.legal] if has_masks else []), strict=True)
    ]
    agreement, own_agreement = _agreement(context, actions.encode(chosen), visited.action), None
    if context.actor.can_query:
        own = VisitedStates.of(
            recorded,
            vocabulary,
            max_rows=_COMPARED_WITH_SEARCH if context.actor.searches else _COMPARED_STATES,
        )
        own_agreement = _agreement(context, own.action, context.actor.query(own.obs, own.legal, own.elapsed))
    keeps_score = score.mean_return >= policy_return - _MAX_LOSS * task.gain - 1e-9 * abs(policy_return)
    summary = (
        f"Rules that whyrl distilled from a policy. They take its action in {agreement:.0%} of its states."
        f"\n\nTheir mean return over {score.episodes} episodes is {score.mean_return:.4g}, "
        f"and the policy's is {policy_return:.4g}.\n"
    )
    return Rules(
        leaves=count_leaves(tree),
        score=score,
        policy_return=policy_return,
        agreement=agreement,
        agreement_on_own_states=own_agreement,
        keeps_score=keeps_score,
        is_faithful=keeps_score
        and min(agreement, 1.0 if own_agreement is None else own_agreement) >= MIN_AGREEMENT,
        sentences=writer.sentences(tree),
        file=file,
        source=writer.source(tree, summary),
    )


def _agreement(context: AuditContext, first: np.ndarray, second: np.ndarray) -> float:
    return float((context.vocabulary.actions.distance(first, second) < MIN_DISTANCE).mean())
