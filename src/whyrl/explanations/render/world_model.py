"""Sentences and figures for the answer of the world-model explainer."""

from collections.abc import Sequence

from whyrl.explanations.answers import Chain, Comparison, Node
from whyrl.explanations.render import text
from whyrl.explanations.render.figures import Figures, chain_figure, trajectories_figure
from whyrl.explanations.render.formatting import (
    MAX_LISTED,
    format_difference,
    format_number,
    format_percent,
    format_signed,
    format_steps,
    format_value,
    join_words,
    keys_by_value,
    quote_action,
    shorten_list,
)
from whyrl.explanations.world_model.answer import (
    GapDecomposition,
    ModelQuality,
    Sensitivity,
    Termination,
    Trajectories,
    Verification,
    WorldModelAnswer,
)

_MIN_LISTED_TERM = 0.05  # as a fraction of the largest term's gap


def describe(answer: WorldModelAnswer) -> text.Sections:
    """Return the answer as sentences."""
    sections = {text.DECISION: [text.describe_decision(answer.decision)], text.WHY: _describe_chain(answer)}
    if answer.comparison:
        sections[text.WHY_NOT] = _describe_comparison(answer, answer.comparison)
        if answer.verification:
            sections[text.VERIFIED] = _describe_verification(answer, answer.comparison, answer.verification)
    sections[text.LOOKED_AT] = [
        *_describe_sensitivities(answer.sensitivities),
        *text.describe_preferences(answer.decision.preferences),
    ]
    # The model's output for the next value of a state variable x is named x'.
    outputs_in_chain = [
        f"{node.variable}'" if node.kind == "state" else node.variable
        for node in answer.chain.nodes
        if node.step
    ]
    sections[text.TRUST] = [
        describe_model_quality(answer.reliability.model, outputs_in_chain),
        *(f"Warning: {warning}" for warning in answer.reliability.warnings),
    ]
    return sections


def draw(answer: WorldModelAnswer) -> Figures:
    """Return the figures of the causal chain and of the two imagined trajectories."""
    figures = {}
    if answer.chain.nodes:
        legend = (
            f"Differences from {answer.alternative}. "
            "Blue effects are positive, amber ones negative, and thicker ones larger."
        )
        figures[text.WHY] = chain_figure(answer.chain, legend)
    if answer.comparison and answer.trajectories and answer.reliability.model.has_learned:
        panels = answer.trajectories.median_states | {
            "cumulative reward": answer.trajectories.cumulative_returns
        }
        figures[text.WHY_NOT] = trajectories_figure(panels, answer.decision, answer.comparison)
    return figures


def describe_model_quality(model: ModelQuality, outputs: Sequence[str] = ()) -> str:
    """Return a sentence on the model's worst held-out errors among `outputs`, or among all if none match."""
    errors = {
        name: row["error"] / row["baseline"] for name, row in model.held_out_errors.items() if row["baseline"]
    }
    relevant = {name: error for name, error in errors.items() if name in outputs} or errors
    sentence = f"The world model was trained on {model.training_steps:,} steps."
    if not relevant:
        return sentence
    entries = [
        f"{format_percent(errors[name])} for " + name.removesuffix("'")
        for name in keys_by_value(relevant)[:MAX_LISTED]
    ]
    return f"{sentence} Its held-out error, relative to a constant predictor's, is {join_words(entries)}."


def _describe_chain(answer: WorldModelAnswer) -> list[str]:
    if answer.alternative is None:
        return ["It was the only legal action."]
    if not answer.reliability.model.has_learned:
        return ["The world model predicts too poorly to give a causal chain."]
    chosen, alternative = quote_action(answer.decision.action_name), quote_action(answer.alternative)
    within_horizon = f"within {format_steps(answer.horizon)}"
    if not answer.chain.links:
        return [
            f"Compared with {alternative}, the model predicts that {chosen} changes nothing "
            f"{within_horizon} that leads to a reward."
        ]
    nodes, causes, sentences = answer.chain.nodes, _main_causes(answer.chain), []
    changed = [node for node in nodes if node.step and node.kind in ("state", "outcome")]
    direct_effects = [node for node in changed if node.step == 1]
    if direct_effects:
        changes = join_words(map(_describe_change, direct_effects))
        sentences.append(f"Rather than {alternative}, {chosen} leaves {changes}.")

    directly_changed = {node.variable for node in direct_effects}
    conditions = [
        f"{node.variable} being {format_value(node.value)}"
        for node in nodes
        if node.kind == "state" and node.step == 0 and node.variable not in directly_changed
    ]
    if conditions:
        sentences.append(f"Those variables also depend on {join_words(conditions)}.")

    last_nodes = {node.variable: node for node in changed if node.variable not in directly_changed}
    for name, node in last_nodes.items():
        if name in causes:
            sentences.append(
                f"Through {causes[name]}, that leaves {_describe_change(node)} "
                f"after {format_steps(node.step)}."
            )
    targets = [node for node in nodes if node.kind in ("reward", "ending")]
    return sentences + _describe_targets(targets, causes, alternative, within_horizon)


def _describe_targets(
    targets: list[Node], causes: dict[str, str], alternative: str, within_horizon: str
) -> list[str]:
    """Return a sentence for each reward term that the chain reaches, and for termination."""
    if not targets:
        return [f"The chain reaches no reward {within_horizon}. A longer horizon may show one."]
    sentences = []
    for name, kind in {node.variable: node.kind for node in targets}.items():
        difference = sum(node.difference for node in targets if node.variable == name)
        opening = f"Through {causes[name]}," if name in causes else f"Compared with {alternative},"
        if not difference:
            target = "Whether the episode ends" if kind == "ending" else f'The reward "{name}"'
            dependence = f" depends on {causes[name]}, but" if name in causes else ""
            sentences.append(f"{target}{dependence} does not change {within_horizon}.")
        elif kind == "ending":
            amount = f"{format_percent(min(abs(difference), 1))} {'more' if difference > 0 else 'less'}"
            sentences.append(
                f"{opening} the episode is {amount} likely to end {within_horizon}, "
                "if the later actions stay the same."
            )
        else:
            sentences.append(
                f'{opening} the reward "{name}" is {format_difference(difference)} {within_horizon}.'
            )
    return sentences


def _main_causes(chain: Chain) -> dict[str, str]:
    """Return, for each variable, its strongest parents after the decision, as in "a and b"."""
    effects: dict[str, dict[str, float]] = {}
    for link in chain.links:
        parent, child = chain.nodes[link.parent], chain.nodes[link.child]
        if parent.step and parent.variable != child.variable:
            by_parent = effects.setdefault(child.variable, {})
            by_parent[parent.variable] = by_parent.get(parent.variable, 0) + abs(link.effect or 0)
    return {name: join_words(keys_by_value(by_parent)[:MAX_LISTED]) for name, by_parent in effects.items()}


def _describe_change(node: Node) -> str:
    assert node.counterfactual is not None
    if node.is_categorical:
        value, counterfactual = format_value(node.value), format_value(node.counterfactual)
        return f"{node.variable} more likely {value} than {counterfactual}"
    return f"{node.variable} {format_difference(node.difference)}"


def _describe_comparison(answer: WorldModelAnswer, comparison: Comparison) -> list[str]:
    assert answer.decomposition is not None
    assert answer.trajectories is not None
    chosen, alternative = quote_action(answer.decision.action_name), quote_action(comparison.alternative)
    if chosen == alternative:
        return [f"{alternative} is what the agent chose."]
    if not answer.reliability.model.has_learned:
        return [f"The model cannot tell {chosen} from {alternative}."]
    sentences = [text.describe_verdict(answer.decision, comparison, source="model")]
    if comparison.cannot_tell_reason:
        sentences.append(comparison.cannot_tell_reason)
    sentences += _describe_divergence(answer.trajectories)
    if any(termination.fraction for termination in answer.decomposition.terminations):
        first, second = map(_describe_termination, answer.decomposition.terminations)
        if first == second:
            sentences.append(f"The episode {first} either way.")
        else:
            sentences.append(f"The episode {first} with {chosen}, and {second} with {alternative}.")
    return sentences + _describe_decomposition(answer.decomposition, answer.horizon)


def _describe_divergence(trajectories: Trajectories) -> list[str]:
    divergence = trajectories.divergence
    if divergence is None:
        return []
    value, counterfactual = map(format_value, divergence.values)
    sentence = (
        f"The two trajectories diverge after {format_steps(divergence.step)}: "
        f"{divergence.variable} is {value}, not {counterfactual}."
    )
    if trajectories.first_action_change:
        sentence += (
            f" After {format_steps(trajectories.first_action_change)}, the agent's actions differ too."
        )
    return [sentence]


def _describe_termination(termination: Termination) -> str:
    if termination.median_steps is None:
        return "continues"
    phrase = f"ends after {format_steps(round(termination.median_steps))}"
    if termination.fraction < 1:
        phrase += f" in {format_percent(termination.fraction)} of rollouts"
    return phrase


def _describe_decomposition(decomposition: GapDecomposition, horizon: int) -> list[str]:
    sentences, terms = [], decomposition.terms
    sizes = {name: abs(term.total) for name, term in terms.items()}
    if len(sizes) > 1 and any(sizes.values()):
        cutoff = _MIN_LISTED_TERM * max(sizes.values())
        listed = [name for name in keys_by_value(sizes) if sizes[name] >= cutoff]
        entries = ", ".join(f"{name} {format_signed(terms[name].total)}" for name in listed)
        sentences.append(f"By reward term: {entries}.")
    if decomposition.beyond_horizon:
        within = format_signed(sum(term.within for term in terms.values()))
        sentences.append(
            f"Of the gap in return, {within} comes within {format_steps(horizon)}, "
            f"and {format_signed(decomposition.beyond_horizon)} later."
        )
    return sentences


def _describe_verification(answer: WorldModelAnswer, comparison: Comparison, real: Verification) -> list[str]:
    assert answer.decomposition is not None
    predicted, actual = answer.decomposition, real.decomposition
    actual_gap = format_number(real.return_gap)
    if real.num_pairs > 1:
        interval = " to ".join(map(format_number, real.interval))
        actual_gap += f" (over {real.num_pairs} pairs of rollouts; 90% interval {interval})"
    low, high = comparison.interval
    tolerance = 1e-9 + 1e-4 * abs(real.return_gap)  # The model predicts in float32.
    position = "inside" if low - tolerance <= real.return_gap <= high + tolerance else "outside"
    sentences = [
        f"Predicted gap {format_number(comparison.return_gap)}, actual {actual_gap}: "
        f"{position} the predicted interval."
    ]
    for branch, name in enumerate((answer.decision.action_name, comparison.alternative)):
        sentences.append(
            f"With {quote_action(name)}: predicted return {format_number(predicted.returns[branch])}, "
            f"actual {format_number(actual.returns[branch])}."
        )
    for name, term in predicted.terms.items():
        actual_total = actual.terms[name].total
        if len(predicted.terms) > 1 and (term.total or actual_total):
            sentences.append(
                f"Gap in {name}: predicted {format_signed(term.total)}, actual {format_signed(actual_total)}."
            )
    if real.cannot_tell_reason:
        sentences.append(real.cannot_tell_reason)
    return sentences


def _describe_sensitivities(sensitivities: list[Sensitivity]) -> list[str]:
    sentences = [
        f"If {entry.variable} were {format_value(entry.decision_boundary.value)} instead of "
        f"{format_value(entry.value)}, the agent would choose {quote_action(entry.decision_boundary.action)}."
        for entry in sensitivities
        if entry.decision_boundary
    ]
    if not sentences:
        return ["Changing any one input within its usual range would not change the action."]
    sentences = sentences[: MAX_LISTED - 1]
    if irrelevant := [entry.variable for entry in sensitivities if not entry.decision_boundary]:
        names = join_words(shorten_list(irrelevant), "or")
        sentences.append(f"Changing only {names}, within its usual range, would not change the action.")
    return sentences
