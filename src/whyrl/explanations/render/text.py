"""The headings of an explanation, and the sentences that several kinds of answer share."""

import math

from whyrl.explanations.answers import Comparison, Decision, Importance, Preferences, Verdict
from whyrl.viz.formatting import (
    format_count,
    format_difference,
    format_number,
    format_percent,
    join_words,
    keys_by_value,
    quote_action,
    shorten_list,
)

Sections = dict[str, list[str]]
"""Sentences by heading, in the order in which they are shown."""

# The headings are also the keys of `sentences` in the JSON.
DECISION, WHY, WHY_NOT, VERIFIED = "decision", "why", "why not", "verified"
LOOKED_AT, MOMENTS, TRUST = "what it looked at", "decisive moments", "trust"
CHANGES_ITS_MIND = "what would change its mind"

HINDSIGHT_REASON = (
    "The environment had already sampled something that the agent could not observe, and whyrl cannot "
    "resample it. The result is therefore hindsight, and does not show which action was the better choice."
)
_MIN_LISTED_PROBABILITY = 0.005


def sections_to_text(sections: Sections) -> str:
    """Return the decision, followed by each other section that has sentences, under its heading."""
    lines = list(sections[DECISION])
    for heading, sentences in sections.items():
        if heading != DECISION and sentences:
            lines += ["", heading.capitalize(), *(f"  {sentence}" for sentence in sentences)]
    return "\n".join(lines)


def describe_decision(decision: Decision) -> str:
    """Return the sentence that says which action was chosen."""
    place = "In this state" if decision.is_typed else f"At step {decision.step}"
    verb = "chooses" if decision.is_typed else "chose"
    return f"{place}, the agent {verb} {quote_action(decision.action_name)}."


def describe_verdict(
    action_name: str,
    comparison: Comparison,
    *,
    source: str,
    quantity: str = "return",
    interval_name: str = "90% interval",
) -> str:
    """Return the sentence with the verdict, the gap in `quantity` and its interval, according to `source`."""
    assert comparison.return_gap is not None
    assert comparison.interval is not None
    opening = {
        Verdict.RIGHT: "The agent was right",
        Verdict.WRONG: "The agent was wrong",
        Verdict.NO_DIFFERENCE: "It makes no difference",
        Verdict.CANNOT_TELL: f"The {source} cannot tell",
    }[comparison.verdict]
    chosen, alternative = quote_action(action_name), quote_action(comparison.alternative)
    if chosen == alternative:
        return f"{chosen} is what the agent chose. Ask why not another action."
    amount = f"{format_difference(comparison.return_gap)} than" if comparison.return_gap else "the same as"
    low, high = map(format_number, comparison.interval)
    claim = f"the {quantity} of {chosen} is {amount} that of {alternative}"
    return f"{opening}: {claim} ({interval_name} {low} to {high})."


def describe_real_gap(predicted: Comparison, real_gap: float, note: str = "") -> str:
    """Return the sentence that says whether a measured gap lies in the predicted interval."""
    assert predicted.return_gap is not None
    assert predicted.interval is not None
    low, high = predicted.interval
    tolerance = 1e-9 + 1e-4 * abs(real_gap)  # Networks predict in float32.
    position = "inside" if low - tolerance <= real_gap <= high + tolerance else "outside"
    actual = f"{format_number(real_gap)} ({note})" if note else format_number(real_gap)
    gaps = f"Predicted gap {format_number(predicted.return_gap)}, actual {actual}"
    return f"{gaps}: {position} the predicted interval."


def describe_preferences(preferences: Preferences) -> list[str]:
    """Return sentences on the policy's probabilities, Q-values, visit counts and value."""
    sentences = []
    for label, scores, format_score, minimum in (
        ("action probabilities", preferences.probabilities, format_percent, _MIN_LISTED_PROBABILITY),
        ("Q-values", preferences.q_values, format_number, -math.inf),
        ("visit counts", preferences.visit_counts, str, 0),
    ):
        if not scores:
            continue
        names = [name for name in keys_by_value(scores) if scores[name] > minimum]
        if names:
            entries = [f"{format_score(scores[name])} for {quote_action(name)}" for name in names]
            sentences.append(f"The agent's {label}: {join_words(shorten_list(entries))}.")
    if preferences.value is not None:
        sentences.append(f"Its value estimate for this state is {format_number(preferences.value)}.")
    return sentences


def describe_importance(importance: Importance) -> list[str]:
    """Return a sentence that lists the most important steps, and the notes on steps that were left out."""
    entries = [f"step {entry.step} ({format_number(entry.importance)})" for entry in importance.top_steps()]
    if not entries:
        return ["At no step is a single action known to change the return.", *importance.notes]
    return [f"{importance.meaning} most at {join_words(entries)}.", *importance.notes]


def describe_stopped_episode(episode_length: int) -> str:
    """Return the note that the episode was stopped before it ended."""
    return f"The episode had not ended after {episode_length:,} steps. Use --step N to explain a later step."


def too_few_pairs_reason(num_pairs: int) -> str:
    """Return the caveat that the time limit allowed too few rollouts."""
    return (
        f"There was time for only {format_count(num_pairs, 'pair')} of runs. Allow more with --set seconds=N."
    )


def unfinished_rollouts_reason(num_steps: int, gamma: float) -> str:
    """Return the caveat that rollouts were stopped while their later rewards still mattered."""
    return (
        f"The rollouts had not ended after {num_steps:,} steps, and with a discount factor of {gamma} later "
        "rewards still matter, so the gap covers those steps only. Set a lower gamma, or max_episode_steps."
    )
