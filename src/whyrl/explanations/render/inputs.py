"""Sentences on which inputs mattered to an action, and on what would change it."""

from whyrl.explanations.answers import Decision
from whyrl.explanations.single_agent.answer import Attribution, InputAnalysis
from whyrl.viz.formatting import (
    MAX_LISTED,
    format_distinctly,
    format_reading,
    join_words,
    quote_action,
    shorten_list,
)


def describe_counterfactual(decision: Decision, inputs: InputAnalysis) -> list[str]:
    """Return the nearest plausible state with another action, and the changes of one input that give one."""
    if not inputs.sensitivities:
        return []
    state, counterfactual = decision.state or {}, inputs.counterfactual

    def change(name: str, value: float | bool | str) -> str:
        new, old = format_distinctly(value, state[name], decision.unit(name))
        return f"{name} were {new} instead of {old}"

    sentences = ["In no state that it was seen to visit would it act otherwise."]
    if counterfactual:
        changes = join_words(
            shorten_list([change(name, value) for name, value in counterfactual.changes.items()])
        )
        sentences = [f"It would choose {quote_action(counterfactual.action)} if {changes}."]
    already_named = list(counterfactual.changes) if counterfactual else []
    alone = [
        f"It would choose {quote_action(entry.decision_boundary.action)} if only "
        f"{change(entry.variable, entry.decision_boundary.value)}."
        for entry in inputs.sensitivities
        if entry.decision_boundary and [entry.variable] != already_named
    ]
    return [*(sentences if counterfactual or not alone else []), *alone[:2]]


def describe_attributions(decision: Decision, inputs: InputAnalysis) -> list[str]:
    """Return the inputs that spoke for and against the action, and those that played no part."""
    if not inputs.attributions:
        return []

    def listed(entries: list[Attribution]) -> str:
        values = [
            f"{each.variable} ({format_reading(each.value, decision.unit(each.variable))})"
            for each in entries
        ]
        return join_words(shorten_list(values))

    important, sentences = [entry for entry in inputs.attributions if entry.matters], []
    if speak_for := [entry for entry in important if entry.contribution > 0]:
        sentences.append(f"The choice rests mostly on {listed(speak_for)}.")
    if speak_against := [entry for entry in important if entry.contribution < 0]:
        sentences.append(f"It was made in spite of {listed(speak_against)}.")
    if not important:
        return ["No single input accounts for the choice."]
    if others := [entry.variable for entry in inputs.attributions if not entry.matters]:
        names = join_words(others) if len(others) <= MAX_LISTED else f"the other {len(others)} inputs"
        sentences.append(f"Little or nothing comes from {names}.")
    return sentences
