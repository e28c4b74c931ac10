"""Sentences on the comparison of two actions of a single agent: the verdict first, then how sure it is."""

from whyrl.explanations.answers import Comparison, Decision, Verdict
from whyrl.viz.formatting import (
    format_count,
    format_number,
    format_percent,
    format_value,
    join_words,
    quote_action,
)

_MAX_LISTED_ENDINGS = 3
_ASSUMPTION = "This assumes that the same policy makes every later decision."


def describe_comparison(decision: Decision, comparison: Comparison) -> list[str]:
    """Return the verdict, what it assumes, how sure it is, and how the real rollouts ended."""
    chosen, alternative = quote_action(decision.action_name), quote_action(comparison.alternative)
    if chosen == alternative:
        return [f"{alternative} is what the agent chose."]
    gap, unit = comparison.return_gap, decision.unit("reward")
    cannot_tell = f"whyrl cannot tell whether {chosen} is better than {alternative}."
    reasons = [comparison.cannot_tell_reason] if comparison.cannot_tell_reason else []
    if gap is None or comparison.interval is None:
        return [cannot_tell, *reasons]
    average = (
        "" if comparison.num_pairs and comparison.interval[0] == comparison.interval[1] else " on average"
    )
    amount = f"{format_value(abs(gap), unit)} {'more' if gap > 0 else 'less'}" if gap else "the same"
    verdict = {
        Verdict.RIGHT: f"{chosen} is the better choice: it earns {amount} than {alternative}{average}.",
        Verdict.WRONG: f"{chosen} is the worse choice: it earns {amount} than {alternative}{average}.",
        Verdict.NO_DIFFERENCE: (
            f"It makes no difference: {chosen} earns practically the same as {alternative}."
        ),
        Verdict.CANNOT_TELL: cannot_tell,
    }[comparison.verdict]
    sentences = [
        verdict,
        *reasons,
        _describe_certainty(comparison, gap, comparison.interval, unit),
        _ASSUMPTION,
    ]
    if comparison.endings and comparison.endings[0] != comparison.endings[1]:
        first, second = map(describe_endings, comparison.endings)
        sentences.append(f"With {chosen}, {first}. With {alternative}, {second}.")
    elif comparison.endings:
        sentences.append(f"Either way, {describe_endings(comparison.endings[0])}.")
    return sentences


def describe_endings(endings: dict[str, float]) -> str:
    """Return a clause on how some runs ended, as in "the outcome is A (70%) or B (30%)"."""
    if len(endings) == 1:
        return f'the outcome is "{next(iter(endings))}"'
    entries = [f'"{name}" ({format_percent(share)})' for name, share in endings.items()]
    return f"the outcome is {join_words(entries[:_MAX_LISTED_ENDINGS], 'or')}"


def describe_basis(comparison: Comparison | None, gamma: float | None) -> list[str]:
    """Return sentences on what the earnings count, and on what so many rollouts could have missed."""
    sentences = []
    if gamma is not None and gamma < 1:
        sentences.append(
            f"Earnings are the sum of all later rewards, each counted {gamma:g} times as much as "
            "the one before."
        )
    if comparison and comparison.num_pairs and comparison.num_pairs > 3:
        sentences.append(
            f"An event that happens less than once in {comparison.num_pairs // 3:,} runs may have "
            "been missed."
        )
    return sentences


def _describe_certainty(comparison: Comparison, gap: float, interval: tuple[float, float], unit: str) -> str:
    if comparison.is_exact:
        opening = f"The difference of {format_value(gap, unit)}" if comparison.cannot_tell_reason else "That"
        return f"{opening} is exact: both were played in the simulator, which leaves nothing to chance here."
    source = "a learned model"
    if comparison.num_pairs:
        source = f"{format_count(comparison.num_pairs, 'pair')} of runs in the simulator"
    low, high = interval
    if comparison.num_pairs and low == high:
        return f"The difference was {format_value(gap, unit)} in all of {source}."
    verb, low, high = ("loses", -high, -low) if comparison.verdict is Verdict.WRONG else ("gains", low, high)
    lower_end = "" if format_number(low) == format_number(high) else f"between {format_number(low)} and "
    claim = f"it {verb} {lower_end}{format_value(high, unit)}"
    if comparison.cannot_tell_reason:
        return f"For what it is worth, from {source}, {claim}."
    return f"From {source}, it is 90% sure that {claim}."
