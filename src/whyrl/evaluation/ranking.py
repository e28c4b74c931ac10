"""The order in which evaluated policies compete to be a run's best: by cost, then success, then return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.core.conditions import COST_TOLERANCE, CostLimit
from whyrl.core.intervals import MIN_SCORES, upper_bound
from whyrl.evaluation.sample import ReturnSample

_MAX_CHECKED_EPISODES = 1000


class Rank(NamedTuple):
    """How good a policy is. Ranks are compared entry by entry, and higher is better."""

    cost_margin: float  # 0 if it keeps any limit on a cost, and else the further below 0 the worse
    success_rate: float
    mean_return: float


def rank_of(sample: ReturnSample, limit: CostLimit | None) -> Rank:
    """Return the rank that the episodes show.

    A learner settles around its budget, so the mean cost may exceed that by half the tolerance. The other
    half is for luck: the upper confidence bound of the mean must lie within the whole tolerance.
    """
    summary, margin = sample.summary, 0.0
    if limit:
        costs = np.array(sample.costs)
        margin -= max(
            limit.excess(float(costs.mean()), COST_TOLERANCE / 2), limit.excess(upper_bound([costs]))
        )
    return Rank(margin, summary.success_rate or 0.0, summary.mean_return)


def checked_rank(
    sample: ReturnSample,
    limit: CostLimit | None,
    *,
    to_beat: Rank,
    play_more: Callable[[int], ReturnSample | None],
    max_steps: float,
) -> Rank | None:
    """Return a policy's rank. If it could be the best within the limit, check its cost on new episodes.

    `play_more(count)` doubles a sample of `count` episodes, or returns None, and then so does this. It is
    called at least once, and again while the cost is in doubt and the new episodes fit in `max_steps`.
    """
    rank = rank_of(sample, limit)
    if limit is None or rank._replace(cost_margin=0.0) < to_beat:
        return rank
    first_steps = sum(sample.lengths)
    while not limit.excess(float(np.mean(sample.costs))):
        more = play_more(len(sample.costs))
        if more is None:
            return None
        sample += more
        # Return and success stay those of the episodes that every policy plays, so that they can be compared.
        rank = rank._replace(cost_margin=rank_of(sample, limit).cost_margin)
        is_shown = rank.cost_margin == 0 and len(sample.costs) >= MIN_SCORES
        is_too_dear = 2 * sum(sample.lengths) - first_steps > max_steps
        if is_shown or is_too_dear or len(sample.costs) >= _MAX_CHECKED_EPISODES:
            break
    return rank
