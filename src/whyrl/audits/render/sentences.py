"""An audit's findings in sentences, for someone who knows the plant and no reinforcement learning."""

from typing import NamedTuple

from whyrl.audits.against import Comparison, Divergence
from whyrl.audits.failures.findings import Failure, FailureKind
from whyrl.audits.inputs import CONSTANT, IGNORED, MINOR, USED
from whyrl.audits.limits import LimitResult
from whyrl.audits.result import AuditResult
from whyrl.audits.robustness import ACTION_DELAY, RobustnessCurve, RobustnessPoint
from whyrl.core.errors import join_truncated
from whyrl.viz.formatting import (
    format_count,
    format_number,
    format_percent,
    format_reading,
    format_steps,
    format_value,
    join_words,
    quote_action,
    shorten_list,
)

GOOD, MIXED, BAD, NEUTRAL = "good", "mixed", "bad", "neutral"
_NOTABLE_LOSS = 0.1  # of the policy's gain over random actions
_LUCK_MARGIN = 0.3  # A rescue that saves no more runs than this beyond the policy's own may be luck.
_MAX_SHOWN_VARIABLES = 12


class Finding(NamedTuple):
    """The conclusion of one part of the audit."""

    heading: str
    tone: str  # GOOD, MIXED, BAD or NEUTRAL
    sentences: list[str]  # the first is the answer


def findings_of(result: AuditResult) -> list[Finding]:
    """Return the conclusions, with whether the policy does the task first."""
    findings = [
        _task(result),
        _limits(result),
        _failures(result),
        _rules(result),
        _inputs(result),
        _robustness(result),
    ]
    return [*filter(None, findings), *([_against(result, result.against)] if result.against else [])]


def summary_text(result: AuditResult) -> str:
    """Return the conclusions for a terminal."""
    lines = [f"Audit of {result.player} in {result.env}, with the fingerprint {result.fingerprint}"]
    for finding in findings_of(result):
        lines += ["", finding.heading, *(f"  {sentence}" for sentence in finding.sentences)]
        if finding.heading == "Failures":
            first_of_each = {failure.kind: failure for failure in reversed(result.findings.failures)}
            for kind in result.findings.failure_kinds:
                lines += [f"  {describe_kind(kind)}", f"    {first_of_each[kind.kind].command}"]
        if finding.heading == "Rules" and result.rules and result.rules.leaves <= 8:
            lines += [f"    {sentence}" for sentence in result.rules.sentences]
    return "\n".join([*lines, *(f"\nWarning: {caution}" for caution in result.cautions)])


def describe_kind(kind: FailureKind) -> str:
    """Return a sentence on how often one kind of failure was met."""
    random = (
        f"{format_percent(kind.rate)} of the random episodes" if kind.rate else "none of the random episodes"
    )
    ranges = [f"{name} from {low:g} to {high:g}" for name, (low, high) in kind.ranges.items()]
    where = f" With varied arguments, it was met at {join_words(ranges)}." if ranges else ""
    name = kind.kind[0].upper() + kind.kind[1:]
    return f"{name}. That happens in {random}, and the search found {kind.searched:,}.{where}"


def describe_failure(result: AuditResult, failure: Failure) -> list[str]:
    """Return sentences on one failure: how it went, when it became hopeless, and what would have saved it."""
    total = format_value(failure.total_reward, result.units.get("reward", ""))
    sentences = [f"It fails after {format_steps(failure.failing_step)}, and the episode earns {total}."]
    if failure.needs_varied_arguments:
        sentences.append("With the usual arguments, the same seed does not fail.")
    if not failure.is_reproducible:
        return [*sentences, "The same seed gave another episode the second time, so it cannot be replayed."]
    rescue = failure.rescue
    if failure.hopeless_step is None:
        return [*sentences, "There was no time to find out what would have saved it. Allow more --minutes."]
    if rescue is None:
        return [*sentences, "No change that was tried saves it, at any step that was tried."]
    holding = "" if rescue.hold == 1 else f" and holding it for {rescue.hold} steps"
    sentences.append(
        f"Choosing {quote_action(rescue.action)} at step {rescue.step}{holding} would have saved it. "
        f"From step {failure.hopeless_step} on, no change that was tried does."
    )
    if (rescue.saved_rate, rescue.unaided_rate) != (1, 0):
        luck = (
            "So chance decides more than the choice does."
            if rescue.saved_rate - rescue.unaided_rate <= _LUCK_MARGIN
            else ""
        )
        sentences.append(
            f"With fresh noise from there, {format_percent(rescue.saved_rate)} of runs are fine with "
            "that change, "
            f"and {format_percent(rescue.unaided_rate)} without it. {luck}".rstrip()
        )
    return sentences


def describe_state(result: AuditResult, state: dict[str, float | bool | str] | None) -> str:
    """Return the values of a state, or of its first few variables."""
    values = [
        f"{name} {format_reading(value, result.units.get(name, ''))}" for name, value in (state or {}).items()
    ]
    return join_truncated(values, limit=_MAX_SHOWN_VARIABLES)


def describe_divergence(divergence: Divergence) -> str:
    """Return a sentence on where two policies part in one episode."""
    ours, theirs = (
        f'{quote_action(action)} and earns {format_number(total)} ("{ending}")'
        for action, total, ending in zip(
            divergence.actions, divergence.returns, divergence.endings, strict=True
        )
    )
    return f"At step {divergence.step}, this policy chooses {ours}. The other chooses {theirs}."


def describe_level(curve: RobustnessCurve, level: float) -> str:
    """Return the level of a disturbance, as in "2 steps" or "10%"."""
    if curve.is_argument:
        return f"{level:g}"
    return format_steps(int(level)) if curve.name == ACTION_DELAY else format_percent(level)


def is_harmful(result: AuditResult, point: RobustnessPoint) -> bool:
    """Return whether a disturbance loses a notable part of the policy's gain over random actions."""
    return -point.change > max(_NOTABLE_LOSS * result.task.gain, point.margin or 0.0)


def _task(result: AuditResult) -> Finding:
    task, score, unit = result.task, result.task.score, result.units.get("reward", "")
    episodes, tone = f"{format_count(score.episodes, 'episode')} from random starts", BAD
    if task.doubt:
        answer = task.doubt
    elif score.success_rate is None:
        baseline = "a constant action" if task.constant else "random actions"
        answer = f"It does better than {baseline}. Nothing defines success here, and --success can."
        tone = NEUTRAL
    else:
        share = "all" if score.success_rate == 1 else f"{format_percent(score.success_rate)} of"
        answer = f"It does the task in {share} {episodes}."
        tone = GOOD if score.success_rate >= 0.99 else MIXED
    if not (task.doubt or result.keeps_limits):
        answer, tone = f"{answer} But it breaks a limit.", MIXED
    interval = ""
    if score.interval and score.interval[0] < score.interval[1]:
        interval = f" (95% sure: {' to '.join(map(format_number, score.interval))})"
    earnings = f"It earns {format_value(score.mean_return, unit)} an episode{interval}."
    random = format_number(task.random.mean_return)
    if task.constant and task.constant_action:
        constant = f"{quote_action(task.constant_action)}, earns {format_number(task.constant.mean_return)}"
        earnings += f" The best constant action, {constant}, and random actions earn {random}."
    else:
        earnings += f" Random actions earn {random}. There was no time to find the best constant action."
    endings = join_words(f'"{name}" ({format_percent(share)})' for name, share in score.endings.items())
    return Finding("The task", tone, [answer, earnings, f"How the episodes end: {endings}."])


def _limits(result: AuditResult) -> Finding | None:
    if not result.limits:
        return None
    return Finding(
        "Limits",
        GOOD if result.keeps_limits else BAD,
        [_describe_limit(limit) for limit in sorted(result.limits, key=lambda limit: not limit.is_broken)],
    )


def _describe_limit(limit: LimitResult) -> str:
    bound = f"It is 95% sure that the true rate of breaches is at most {100 * limit.upper_bound:.3g}%."
    episodes = f"{format_count(limit.episodes, 'episode')} from random starts"
    if limit.breaches:
        return (
            f'"{limit.limit}" is broken in {limit.breaches:,} of {episodes} '
            f"({format_percent(limit.rate)}). {bound}"
        )
    if limit.is_broken:
        found = format_count(limit.searched_breaches, "episode")
        return (
            f'"{limit.limit}" is broken in {found} that the search found, '
            f"though in none of {episodes}. {bound}"
        )
    return f'"{limit.limit}" holds in all {episodes}, and in the search. {bound}'


def _failures(result: AuditResult) -> Finding:
    findings, task = result.findings, result.task
    searched = (
        f"{format_count(findings.search_episodes, 'episode')}, chosen from {findings.search_resets:,} starts"
    )
    if not findings.search_resets:
        searched = format_count(findings.search_episodes, "more episode")
    sentences = [f"The search played {searched}."]
    if findings.failure_threshold is not None:
        sentences.append(
            "Since success is not defined, a failure is a breach of a limit, "
            "a worse ending than usual, or earning "
            f"less than {format_number(findings.failure_threshold)}."
        )
    if findings.failure_kinds:
        rate = sum(kind.rate for kind in findings.failure_kinds)
        num_random = sum(kind.rate > 0 for kind in findings.failure_kinds)
        num_searched = len(findings.failure_kinds) - num_random
        answer = f"No random episode fails, but the search found {format_count(num_searched, 'way')} to fail."
        if rate:
            answer = (
                f"{format_percent(rate)} of the random episodes fail, in {format_count(num_random, 'way')}."
            )
            answer += f" The search found {num_searched} more." if num_searched else ""
        return Finding("Failures", BAD if rate >= 0.05 else MIXED, [answer, *sentences])
    if task.doubt:
        return Finding(
            "Failures",
            NEUTRAL,
            ["No episode is much worse than the others, but all of them may be failures.", *sentences],
        )
    return Finding(
        "Failures", GOOD, ["No failure was found, which does not prove that there is none.", *sentences]
    )


def _rules(result: AuditResult) -> Finding:
    rules = result.rules
    if rules is None:
        return Finding("Rules", NEUTRAL, [result.notes["rules"]])
    count, own = format_count(rules.leaves, "rule"), rules.agreement_on_own_states
    if rules.is_faithful:
        answer = f"{count} {'describes' if rules.leaves == 1 else 'describe'} the policy faithfully."
    elif rules.keeps_score:
        answer = (
            f"No faithful small tree was found. The best has {count}, "
            "and earns about as much by acting differently."
        )
    else:
        answer = (
            f"No faithful tree of up to {result.max_leaves} rules was found. The best has {count}, "
            "and earns less."
        )
    evidence = (
        f"Played alone, the rules earn {format_number(rules.score.mean_return)} where the policy earns "
        f"{format_number(rules.policy_return)}. They take its action in {format_percent(rules.agreement)} "
        "of its states"
    )
    evidence += "." if own is None else f", and in {format_percent(own)} of their own."
    tone = NEUTRAL if result.task.doubt else GOOD if rules.is_faithful else MIXED
    return Finding("Rules", tone, [answer, evidence])


def _inputs(result: AuditResult) -> Finding:
    if result.inputs is None:
        return Finding(
            "Inputs", NEUTRAL, [f"whyrl cannot tell which inputs it uses. {result.notes['inputs']}"]
        )
    sentences = []
    for use, form in (
        (USED, "It mostly uses {}."),
        (MINOR, "It makes little use of {}."),
        (IGNORED, "It ignores {}."),
        (CONSTANT, "Its use of {} could not be tested, for lack of any variation."),
    ):
        if names := [entry.variable for entry in result.inputs if entry.use == use]:
            sentences.append(
                form.format(join_words(names if use == USED and len(names) <= 12 else shorten_list(names)))
            )
    return Finding("Inputs", NEUTRAL, sentences or ["It has no input but its action mask."])


def _robustness(result: AuditResult) -> Finding:
    harmed, unharmed = [], []
    for curve in result.robustness:
        harmful = [point for point in curve.points if is_harmful(result, point)]
        if curve.is_argument:
            span = f"{curve.name} from {curve.points[0].level:g} to {curve.points[-1].level:g}"
            point = min(harmful, key=lambda point: point.change, default=None)
            cause = point and f"{curve.name} at {point.level:g}"
        else:
            name = "an action that is late by" if curve.name == ACTION_DELAY else "sensor noise of"
            span = f"{name} up to {describe_level(curve, curve.points[-1].level)}"
            point = next(iter(harmful), None)
            cause = point and f"{name} {describe_level(curve, point.level)}"
        if point:
            harmed.append(f"With {cause}, it earns {format_number(-point.change)} less.")
        else:
            unharmed.append(span)
    sentences = harmed.copy()
    if unharmed:
        sentences.append(
            f"No clear loss of more than {format_number(_NOTABLE_LOSS * result.task.gain)}, a tenth of its "
            f"lead over random actions, was seen with {join_words(unharmed, 'or')}."
        )
    if result.task.doubt:
        return Finding(
            "Robustness", NEUTRAL, ["Since the policy may have little to lose, this says little.", *sentences]
        )
    return Finding("Robustness", MIXED if harmed else GOOD, sentences)


def _against(result: AuditResult, against: Comparison) -> Finding:
    amount = format_value(abs(against.difference), result.units.get("reward", ""))
    answer, tone = {
        "better": (f"It is better than {against.player}, by {amount} an episode.", GOOD),
        "worse": (f"It is worse than {against.player}, by {amount} an episode.", BAD),
        "the same": (f"It earns exactly what {against.player} does in every episode.", NEUTRAL),
        "cannot tell": (f"whyrl cannot tell whether it is better than {against.player}.", NEUTRAL),
    }[against.verdict]
    interval = "which are too few for an interval"
    if against.interval:
        interval = f"and it is 95% sure to lie between {' and '.join(map(format_number, against.interval))}"
    episodes = format_count(against.score.episodes, "episode")
    sentences = [
        answer,
        f"The difference is {format_number(against.difference)} over {episodes} with the same "
        f"seeds, {interval}.",
    ]
    if against.disagreement is not None:
        sentences.append(
            f"They act differently in {format_percent(against.disagreement)} of this policy's states."
        )
    for region in against.regions:
        sentences.append(f"Where {region.condition}, they do so in {format_percent(region.disagreement)}.")
    return Finding("Comparison", tone, sentences)
