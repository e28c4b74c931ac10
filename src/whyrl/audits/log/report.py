"""The sentences, the JSON and the page of an audit from a log."""

from typing import Any

from whyrl.audits.inputs import USED
from whyrl.audits.log.findings import LogFindings, LogLimit
from whyrl.audits.render.sentences import BAD, GOOD, MIXED, NEUTRAL
from whyrl.core.json_format import to_json
from whyrl.core.version import __version__
from whyrl.viz.formatting import format_count, format_number, format_percent, join_words
from whyrl.viz.page import render

_TONES = {"better": GOOD, "worse": BAD, "cannot tell": MIXED}
_NOT_ASKED = "The player keeps a state of its own, or takes values that the log lacks, so it has no rules."
_CAUTION = "All this comes from a model of the log. A search for failures takes a simulator."


def sections_of(findings: LogFindings) -> dict[str, list[str]]:
    """Return the sentences after the verdict, by heading."""
    rules = findings.rules
    sections = {"Limits": list(map(_describe_limit, findings.limits)), "Rules": [_NOT_ASKED]}
    if rules:
        likeness = "" if rules.is_faithful else ", so they are only a sketch of it"
        estimate = (
            ""
            if rules.mean_return is None
            else f", with an estimated return of {format_number(rules.mean_return)}"
        )
        sections["Rules"] = [
            f"{format_count(rules.leaves, 'rule takes', 'rules take')} its action in "
            f"{format_percent(rules.agreement)} of "
            f"states{likeness}.",
            f'Judged as a policy of their own, their verdict is "{rules.verdict}"{estimate}.',
        ]
    if findings.inputs is not None:
        used = [each.variable for each in findings.inputs if each.use == USED]
        sections["Inputs"] = [
            f"It depends most on {join_words(used)}."
            if used
            else "It takes the same action whatever the state."
        ]
    return {heading: sentences for heading, sentences in sections.items() if sentences}


def audit_json(findings: LogFindings, player: str, fingerprint: str) -> dict[str, Any]:
    """Return what `whyrl audit --json` prints, but for the page's path."""
    evaluation, lines, sections = findings.evaluation, [str(findings.evaluation)], sections_of(findings)
    for heading, sentences in sections.items():
        lines += ["", heading, *(f"  {sentence}" for sentence in sentences)]
    return evaluation.to_dict() | {
        "player": player,
        "fingerprint": fingerprint,
        "mean_return": evaluation.estimate,
        "success_rate": None,
        "keeps_limits": not any(limit.is_broken for limit in findings.limits),
        "limits": to_json(findings.limits),
        "inputs": to_json(findings.inputs),
        "rules": to_json(findings.rules),
        "conclusions": [
            {
                "heading": "The verdict",
                "tone": _TONES[evaluation.verdict],
                "sentences": lines[0].splitlines(),
            },
            *({"heading": key, "tone": NEUTRAL, "sentences": each} for key, each in sections.items()),
        ],
        "failures": [],
        "search_steps": 0,
        "cautions": [_CAUTION],
        "summary": "\n".join([*lines, "", _CAUTION]),
    }


def audit_page(findings: LogFindings, player: str, fingerprint: str) -> str:
    """Return the page's HTML."""
    return render(
        "log_audit.html.j2",
        title=f"Audit of {player} from {findings.evaluation.log}",
        fingerprint=fingerprint,
        version=__version__,
        tone=_TONES[findings.evaluation.verdict],
        verdict=str(findings.evaluation).splitlines(),
        caution=_CAUTION,
        sections=sections_of(findings),
        findings=findings,
        percent=format_percent,
    )


def _describe_limit(limit: LogLimit) -> str:
    logged = f"The log breaks it in {format_percent(limit.logged_share_of_steps)} of its steps."
    if limit.rate is None or limit.upper_bound is None or limit.share_of_steps is None:
        return (
            f"{limit.limit}: whyrl cannot tell, since the model cannot be trusted for this player. {logged}"
        )
    if not limit.rate:
        return (
            f"{limit.limit}: kept in all {limit.episodes} imagined episodes, "
            f"so the model's rate is at most {format_percent(limit.upper_bound)}. {logged}"
        )
    return (
        f"{limit.limit}: broken in {format_percent(limit.rate)} of the imagined episodes, "
        f"and {format_percent(limit.share_of_steps)} of their steps. {logged}"
    )
