"""The audit as one HTML page that needs no other file."""

from functools import partial

from whyrl.audits.inputs import ActionMap
from whyrl.audits.render import sentences
from whyrl.audits.render.figures import draw_action_map
from whyrl.audits.result import AuditResult
from whyrl.audits.score import Score
from whyrl.core.version import __version__
from whyrl.simulation.vocabulary import Vocabulary
from whyrl.viz.formatting import format_number, format_percent, format_signed, quote_action
from whyrl.viz.page import render

_MAX_BARS = 16


def audit_page(result: AuditResult, vocabulary: Vocabulary, action_map: ActionMap | None) -> str:
    """Return the page's HTML."""
    task, inputs = result.task, (result.inputs or [])[:_MAX_BARS]
    scores: dict[str, Score] = {"This policy": task.score}
    if result.rules:
        scores["Its rules"] = result.rules.score
    if result.against:
        scores["The other policy"] = result.against.score
    if task.constant and task.constant_action:
        scores[f"Always {quote_action(task.constant_action)}"] = task.constant
    scores["Random actions"] = task.random
    returns = [score.mean_return for score in scores.values()]
    low, high = min(0, *returns), max(0, *returns)
    return render(
        "audit.html.j2",
        title=f"Audit of {result.player} in {result.env}",
        result=result,
        version=__version__,
        findings={finding.heading: finding for finding in sentences.findings_of(result)},
        scores=scores,
        # The left end and the width of each score's bar, in percent.
        bar=lambda value: [100 * part / (high - low or 1) for part in (min(value, 0) - low, abs(value))],
        inputs=inputs,
        top_importance=max((entry.importance for entry in inputs), default=0) or 1,
        action_map=draw_action_map(action_map, vocabulary) if action_map else None,
        number=format_number,
        signed=format_signed,
        percent=format_percent,
        describe_kind=sentences.describe_kind,
        describe_level=sentences.describe_level,
        describe_divergence=sentences.describe_divergence,
        describe_failure=partial(sentences.describe_failure, result),
        describe_state=partial(sentences.describe_state, result),
        is_harmful=partial(sentences.is_harmful, result),
    )
