"""The sentences of an answer about a row of a log."""

from whyrl.core.errors import join_truncated
from whyrl.explanations.answers import Node
from whyrl.explanations.log.answer import LogAnswer
from whyrl.explanations.render.text import (
    DECISION,
    LOOKED_AT,
    TRUST,
    WHY,
    WHY_NOT,
    Sections,
    describe_verdict,
)
from whyrl.viz.formatting import format_distinctly, format_reading, format_steps, join_words, quote_action


def describe(answer: LogAnswer) -> Sections:
    """Return the sentences by heading."""
    chosen, comparison = quote_action(answer.action_name), answer.comparison
    readings = (
        f"{name}={format_reading(value)}" for name, value in answer.state.items() if "[t-" not in name
    )
    alternative = quote_action(comparison.alternative)
    effects = [_describe_effect(node) for node in answer.chain.nodes[1:]]
    why = [f"In the model, choosing {chosen} and not {alternative} first shows like this:", *effects]
    if not effects:
        why = [
            f"The model shows no clear effect of choosing {chosen} and not {alternative} within "
            f"{format_steps(answer.horizon)}."
        ]
    if comparison.cannot_tell_reason:
        why_not = [
            f"whyrl cannot tell whether {chosen} is better than {alternative}.",
            comparison.cannot_tell_reason,
        ]
    else:
        why_not = [describe_verdict(answer.action_name, comparison, source="model")]
    inputs = [each.variable for each in answer.attributions if each.matters]
    return {
        DECISION: [
            f"At row {answer.row} of {answer.log}, the agent chooses {chosen}. "
            f"The log has {quote_action(answer.logged_action_name)}.",
            f"The state is {join_truncated(readings)}.",
        ],
        WHY: why if answer.chain.nodes else [],
        WHY_NOT: why_not,
        LOOKED_AT: [
            f"The choice depends most on {join_words(inputs)}."
            if inputs
            else "No one input decides the choice here."
        ],
        TRUST: ["This comes from a model of the log, and has not been tried in the process itself."],
    }


def _describe_effect(node: Node) -> str:
    assert node.counterfactual is not None
    value, otherwise = format_distinctly(node.value, node.counterfactual)
    return f"After {format_steps(node.step)}, {node.variable} is {value} and not {otherwise}."
