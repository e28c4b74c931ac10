"""How often each of the user's limits is broken, with an exact upper bound."""

from collections.abc import Sequence
from dataclasses import dataclass

from whyrl.audits.context import AuditContext, Episode

CONFIDENCE = 0.95


@dataclass(frozen=True)
class LimitResult:
    """The breaches of one limit. The rate is of the random episodes only, since a search would inflate it."""

    limit: str
    episodes: int
    breaches: int
    rate: float
    upper_bound: float
    searched_breaches: int
    is_broken: bool


def check_limits(context: AuditContext, searched: Sequence[Episode]) -> list[LimitResult]:
    """Return the result of each limit, in the scored episodes and in those of the search for failures."""
    results, count = [], len(context.episodes)
    for index, text in enumerate(context.limits):
        scored, found = (
            sum(episode.breaches[index] is not None for episode in episodes)
            for episodes in (context.episodes, searched)
        )
        results.append(
            LimitResult(
                text,
                count,
                scored,
                scored / count,
                rate_upper_bound(scored, count),
                found,
                scored + found > 0,
            )
        )
    return results


def rate_upper_bound(count: int, trials: int) -> float:
    """Return the one-sided Clopper-Pearson bound on the probability of an event seen `count` times."""
    from scipy.special import betaincinv

    return 1.0 if count == trials else float(betaincinv(count + 1, trials - count, CONFIDENCE))
