"""Sentences and figures for the answer of the board-game explainer."""

from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.board.answer import BoardAnswer, BoardVerification, Line
from whyrl.explanations.board.dice import GAME_SAMPLES
from whyrl.explanations.render import text
from whyrl.explanations.render.figures import Figures, chain_figure, trajectories_figure
from whyrl.viz.formatting import format_number, quote_action


def describe(answer: BoardAnswer) -> text.Sections:
    """Return the answer as sentences."""
    decision = answer.decision
    headline = (
        f"At step {decision.step}, the agent chose {quote_action(decision.action_name)} for {answer.seat}."
    )
    if answer.played != decision.action_name:
        headline += f" In this game, {quote_action(answer.played)} was played."
    sections = {
        text.DECISION: [headline, *(answer.position or "").splitlines()],
        text.WHY: [f"The search expects {_describe_line(answer.line, answer.seat)}."],
    }
    if answer.comparison:
        sections[text.WHY_NOT] = _describe_comparison(answer, answer.comparison)
        if answer.verification:
            sections[text.VERIFIED] = _describe_verification(answer, answer.comparison, answer.verification)
    sections[text.LOOKED_AT] = text.describe_preferences(decision.preferences)
    sections[text.TRUST] = [
        "These values are the agent's own estimates, where a win is 1. They are only as good as its play."
    ]
    return sections


def draw(answer: BoardAnswer) -> Figures:
    """Return the figures of the expected line, and of the values along both lines."""
    figures = {text.WHY: chain_figure(answer.chain, "The expected line of play.")}
    if answer.comparison and answer.alternative_line:
        values = answer.alternative_line.values
        figures[text.WHY_NOT] = trajectories_figure(values, answer.decision, answer.comparison)
    return figures


def _describe_line(line: Line, seat: str) -> str:
    moves = ", then ".join(line.moves)
    if line.ends_at_chance:
        return f"{moves}, and then chance decides, which it values at {line.value:+.2f} for {seat} on average"
    if not line.ends_game:
        return f"{moves}, which it values at {line.value:+.2f} for {seat}"
    if not line.value:
        return f"{moves}, and it is a draw"
    return f"{moves}, and {seat} {'wins' if line.value > 0 else 'loses'}"


def _describe_comparison(answer: BoardAnswer, comparison: Comparison) -> list[str]:
    assert answer.alternative_line is not None
    line, refutation = answer.alternative_line.line, answer.alternative_line.refutation
    alternative = quote_action(comparison.alternative)
    interval_name = "90% interval over the dice" if answer.has_dice else "range"
    sentences = [
        text.describe_verdict(
            answer.decision.action_name,
            comparison,
            source="search",
            quantity="value",
            interval_name=interval_name,
        )
    ]
    if comparison.cannot_tell_reason:
        sentences.append(comparison.cannot_tell_reason)
    if comparison.verdict is Verdict.RIGHT and refutation:
        sentences.append(f"The reply {quote_action(refutation)} refutes {alternative}.")
    return [*sentences, f"With {alternative}, the search expects {_describe_line(line, answer.seat)}."]


def _describe_verification(answer: BoardAnswer, comparison: Comparison, real: BoardVerification) -> list[str]:
    if real.cannot_tell_reason:
        return [real.cannot_tell_reason]
    assert real.return_gap is not None
    assert real.returns is not None
    chosen, alternative = quote_action(answer.decision.action_name), quote_action(comparison.alternative)
    if real.interval:
        interval = " to ".join(map(format_number, real.interval))
        return [
            text.describe_real_gap(comparison, real.return_gap, f"90% interval {interval}"),
            f"When the agent plays {GAME_SAMPLES} games with other dice after each, {chosen} gives "
            f"{answer.seat} {real.returns[0]:+.2f} on average, and {alternative} {real.returns[1]:+.2f}.",
        ]
    return [
        text.describe_real_gap(comparison, real.return_gap),
        f"When the agent plays both games to the end, {chosen} gives {answer.seat} {real.returns[0]:+g}, "
        f"and {alternative} gives {real.returns[1]:+g}.",
    ]
