"""Plain sentences on whether a score shows that the task was done."""

import math

from whyrl.core.conditions import COST_TOLERANCE, CostLimit
from whyrl.evaluation.baselines import Baselines
from whyrl.evaluation.sample import EpisodeSummary
from whyrl.viz.progress import format_return

_STANDARD_ERRORS = 2  # A smaller difference could be luck.
_NOTABLE_SHARE = 0.5  # of the gain over random play
_SIMILAR_REWARD = 0.25  # Rewards per step are similar if they differ by less than this fraction.


def is_better(policy: EpisodeSummary, baseline: EpisodeSummary) -> bool:
    """Return whether the policy's success rate or its return is higher by more than luck would explain."""
    rates = [(summary.success_rate or 0.0, summary.episodes) for summary in (policy, baseline)]
    pooled = sum(rate * episodes for rate, episodes in rates) / (policy.episodes + baseline.episodes)
    rate_error = math.sqrt(pooled * max(0.0, 1 - pooled) * (1 / policy.episodes + 1 / baseline.episodes))
    if rates[0][0] - rates[1][0] > _STANDARD_ERRORS * rate_error:
        return True
    # A baseline that had time for only one episode is taken to vary as much as the policy does.
    policy_error = policy.standard_error or 0.0
    baseline_error = baseline.standard_error
    if baseline_error is None:
        baseline_error = policy_error * math.sqrt(policy.episodes)
    gain = policy.mean_return - baseline.mean_return
    rounding = 1e-6 * abs(baseline.mean_return)
    return gain > _STANDARD_ERRORS * math.hypot(policy_error, baseline_error) + rounding


def keeps_limit(summary: EpisodeSummary, limit: CostLimit | None) -> bool | None:
    """Return whether the mean cost is within the limit and its tolerance, or None if there is no limit."""
    return None if limit is None or summary.mean_cost is None else not limit.excess(summary.mean_cost)


def remarks_on(policy: EpisodeSummary, baselines: Baselines, limit: CostLimit | None) -> list[str]:
    """Return a sentence for each reason to doubt that the policy does the task, and one on any cost limit."""
    if no_better := _no_better(policy, baselines, limit):
        remarks = [no_better]
    else:
        doubts = _share_of_constant(policy, baselines, limit), _standing_still(policy, baselines)
        remarks = list(filter(None, doubts))
    if policy.success_rate == 0:
        remarks.append("No episode was a success.")
    if limit and policy.mean_cost is not None:
        verdict = "keeps" if keeps_limit(policy, limit) else "breaks"
        remark = (
            f"The policy {verdict} the limit {limit}, with a mean cost of {format_return(policy.mean_cost)}"
        )
        is_tolerated = verdict == "keeps" and policy.mean_cost > limit.budget
        remarks.append(
            f"{remark} (up to {COST_TOLERANCE:.0%} over is tolerated)." if is_tolerated else f"{remark}."
        )
    return remarks


def reason_for_doubt(policy: EpisodeSummary, baselines: Baselines, limit: CostLimit | None) -> str | None:
    """Return a sentence if the baselines suggest that the policy does not do the task, else None."""
    return _no_better(policy, baselines, limit) or _standing_still(policy, baselines)


def _no_better(policy: EpisodeSummary, baselines: Baselines, limit: CostLimit | None) -> str | None:
    random, constant = baselines.random, baselines.constant or baselines.zero
    for name, baseline in (("a constant action", constant), ("random actions", random)):
        if baseline and keeps_limit(baseline, limit) is not False and not is_better(policy, baseline):
            if policy.mean_return > baseline.mean_return:
                return f"The policy is no better than {name}, as far as these episodes can tell."
            return f"The policy is no better than {name}."
    return None


def _share_of_constant(policy: EpisodeSummary, baselines: Baselines, limit: CostLimit | None) -> str | None:
    random, constant = baselines.random, baselines.constant or baselines.zero
    if random is None or constant is None or min(random.episodes, constant.episodes) == 1:
        return None
    gain, constant_gain = policy.mean_return - random.mean_return, constant.mean_return - random.mean_return
    if keeps_limit(constant, limit) is False or not gain > constant_gain > _NOTABLE_SHARE * gain:
        return None
    return f"A constant action earns {constant_gain / gain:.0%} of the policy's gain over random actions."


def _standing_still(policy: EpisodeSummary, baselines: Baselines) -> str | None:
    idle = baselines.zero or baselines.constant
    if baselines.random is None or idle is None or not _only_survives(policy, idle, baselines.random):
        return None
    name = "doing nothing" if baselines.zero else "a constant action"
    return (
        f"The policy lasts until the time limit, but earns about as much in a step as {name} does "
        f"({format_return(_reward_per_step(policy))} against {format_return(_reward_per_step(idle))}). "
        "If there is more to the task than surviving, it may be standing still."
    )


def _only_survives(policy: EpisodeSummary, idle: EpisodeSummary, random: EpisodeSummary) -> bool:
    """Return whether the policy gains over `idle` only by lasting longer, though rewards can differ."""
    lasts_longer = (policy.terminated_rate or 0.0) < 0.5 < (idle.terminated_rate or 0.0)
    reward, idle_reward = _reward_per_step(policy), _reward_per_step(idle)
    pays_only_for_time = math.isclose(reward, idle_reward) and math.isclose(reward, _reward_per_step(random))
    is_similar = abs(reward - idle_reward) < _SIMILAR_REWARD * idle_reward
    return lasts_longer and is_similar and not pays_only_for_time and not policy.success_rate


def _reward_per_step(summary: EpisodeSummary) -> float:
    return summary.mean_return / summary.mean_length
