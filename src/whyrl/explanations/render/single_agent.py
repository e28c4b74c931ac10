"""Sentences and figures for the answer about a single agent."""

from collections.abc import Sequence
from itertools import islice

from whyrl.explanations.answers import Chain, Comparison, Node, Verdict
from whyrl.explanations.render import text
from whyrl.explanations.render.comparison import describe_basis, describe_comparison
from whyrl.explanations.render.figures import Figures, chain_figure, trajectories_figure
from whyrl.explanations.render.inputs import describe_attributions, describe_counterfactual
from whyrl.explanations.single_agent.answer import (
    GapDecomposition,
    ModelQuality,
    SingleAgentAnswer,
    Termination,
    Verification,
)
from whyrl.viz.formatting import (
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

_MAX_INDIRECT_EFFECTS = 6
_MIN_LISTED_TERM = 0.05  # as a fraction of the largest term's gap


def describe(answer: SingleAgentAnswer) -> text.Sections:
    """Return the answer as sentences."""
    decision, sections = answer.decision, {text.DECISION: [text.describe_decision(answer.decision)]}
    if answer.comparison:
        sections[text.WHY_NOT] = _describe_comparison(answer, answer.comparison)
        if answer.verification and answer.reliability.model:
            sections[text.VERIFIED] = _describe_verification(answer, answer.comparison, answer.verification)
    sections[text.WHY] = _describe_chain(answer)
    sections[text.CHANGES_ITS_MIND] = describe_counterfactual(decision, answer.inputs)
    sections[text.LOOKED_AT] = [
        *describe_attributions(decision, answer.inputs),
        *text.describe_preferences(decision.preferences),
    ]
    sections[text.TRUST] = _describe_reliability(answer)
    return sections


def _describe_reliability(answer: SingleAgentAnswer) -> list[str]:
    reliability, sentences = answer.reliability, []
    if reliability.model:
        # The model's output for the next value of a state variable x is named x'.
        nodes = [node for node in answer.chain.nodes if node.step]
        outputs = [f"{node.variable}'" if node.kind == "state" else node.variable for node in nodes]
        sentences.append(describe_model_quality(reliability.model, outputs))
        if answer.comparison and reliability.calibration_episodes:
            sentences.append(
                f"Its intervals were calibrated on {reliability.calibration_episodes} held-out episodes."
            )
    elif answer.chain.links:
        sentences.append("Every effect under Why was confirmed by an experiment in the simulator.")
    sentences += describe_basis(answer.comparison, answer.gamma)
    if answer.is_unnamed:
        sentences.append("To see your own names, units and endings here, give them with --names FILE.")
    return [*sentences, *(f"Warning: {warning}" for warning in reliability.warnings)]


def draw(answer: SingleAgentAnswer) -> Figures:
    """Return the figures of the causal chain and of the two imagined trajectories."""
    figures = {}
    if answer.chain.nodes:
        legend = (
            f"Differences from {answer.alternative}. "
            "Blue effects are positive, amber ones negative, and thicker ones larger."
        )
        figures[text.WHY] = chain_figure(answer.chain, legend)
    if answer.comparison and answer.trajectories and _is_believed(answer):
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


def _describe_chain(answer: SingleAgentAnswer) -> list[str]:
    if answer.alternative is None:
        return ["It was the only legal action."]
    if not _is_believed(answer):
        return ["The world model predicts too poorly to give a causal chain."]
    if not answer.has_effects:
        return ["The simulator cannot be put in this state, so there is no causal chain."]
    chosen, alternative = quote_action(answer.decision.action_name), quote_action(answer.alternative)
    within_horizon = f"within {format_steps(answer.horizon)}"
    if not answer.chain.links:
        return [
            f"Compared with {alternative}, {chosen} was not found to change anything {within_horizon} that "
            "leads to a reward."
        ]
    unit = answer.decision.unit
    nodes, causes, sentences = answer.chain.nodes, _main_causes(answer.chain), []
    changed = [node for node in nodes if node.step and node.kind in ("state", "outcome")]
    direct_effects = [node for node in changed if node.step == 1]
    if direct_effects:
        changes = join_words(
            shorten_list([_describe_change(node, unit(node.variable)) for node in direct_effects])
        )
        sentences.append(f"Rather than {alternative}, {chosen} leaves {changes}.")

    directly_changed = {node.variable for node in direct_effects}
    conditions = [
        f"{node.variable} being {format_value(node.value, unit(node.variable))}"
        for node in nodes
        if node.kind == "state" and node.step == 0 and node.variable not in directly_changed
    ]
    if conditions:
        sentences.append(f"Those variables also depend on {join_words(conditions)}.")

    last_nodes = {node.variable: node for node in changed if node.variable not in directly_changed}
    for name, node in islice(last_nodes.items(), _MAX_INDIRECT_EFFECTS):
        if name in causes:
            sentences.append(
                f"Through {causes[name]}, that leaves {_describe_change(node, unit(name))} "
                f"after {format_steps(node.step)}."
            )
    targets = [node for node in nodes if node.kind in ("reward", "ending")]
    return sentences + _describe_targets(targets, causes, alternative, within_horizon, unit("reward"))


def _describe_targets(
    targets: list[Node], causes: dict[str, str], alternative: str, within_horizon: str, unit: str
) -> list[str]:
    """Return a sentence for each reward term that the chain reaches, and for termination."""
    if not targets:
        return [f"The chain reaches no reward {within_horizon}. A longer horizon may show one."]
    sentences = []
    for name, kind in {node.variable: node.kind for node in targets}.items():
        difference = sum(node.difference for node in targets if node.variable == name)
        opening = f"Through {causes[name]}," if name in causes else f"Compared with {alternative},"
        if not difference:
            target = "Whether the episode ends" if kind == "ending" else f"The {_reward_name(name)}"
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
                f"{opening} the {_reward_name(name)} is {format_difference(difference, unit)} "
                f"{within_horizon}, if the later actions stay the same."
            )
    return sentences


def _reward_name(term: str) -> str:
    return term if term == "reward" else f'reward "{term}"'


def _is_believed(answer: SingleAgentAnswer) -> bool:
    return answer.reliability.model is None or answer.reliability.model.has_learned


def _main_causes(chain: Chain) -> dict[str, str]:
    """Return, for each variable, its strongest parents after the decision, as in "a and b"."""
    effects: dict[str, dict[str, float]] = {}
    for link in chain.links:
        parent, child = chain.nodes[link.parent], chain.nodes[link.child]
        if parent.step and parent.variable != child.variable:
            by_parent = effects.setdefault(child.variable, {})
            by_parent[parent.variable] = by_parent.get(parent.variable, 0) + abs(link.effect or 0)
    return {name: join_words(keys_by_value(by_parent)[:MAX_LISTED]) for name, by_parent in effects.items()}


def _describe_change(node: Node, unit: str) -> str:
    assert node.counterfactual is not None
    if node.is_categorical:
        value, counterfactual = format_value(node.value), format_value(node.counterfactual)
        return f"{node.variable} at {value} rather than {counterfactual}"
    return f"{node.variable} {format_difference(node.difference, unit)}"


def _describe_comparison(answer: SingleAgentAnswer, comparison: Comparison) -> list[str]:
    decision, decomposition = answer.decision, answer.decomposition
    chosen, alternative = quote_action(decision.action_name), quote_action(comparison.alternative)
    sentences = describe_comparison(decision, comparison)
    if chosen == alternative or decomposition is None or answer.trajectories is None:
        return sentences
    if not _is_believed(answer):
        return sentences[:2]
    first, second = map(_describe_termination, decomposition.terminations)
    if first != second:
        second = second.removeprefix("ends ") if first.startswith("ends") else second
        sentences.append(f"The episode {first} with {chosen}, and {second} with {alternative}.")
    if comparison.verdict in (Verdict.RIGHT, Verdict.WRONG):
        sentences += _describe_decomposition(decomposition, answer.horizon)
    return sentences


def _describe_termination(termination: Termination) -> str:
    if termination.median_steps is None:
        return "is not ended early"
    phrase = f"ends after {format_steps(round(termination.median_steps))}"
    if termination.fraction < 1:
        phrase += f" in {format_percent(termination.fraction)} of the runs"
    return phrase


def _describe_decomposition(decomposition: GapDecomposition, horizon: int) -> list[str]:
    sentences, terms = [], decomposition.terms
    sizes = {name: abs(term.total) for name, term in terms.items()}
    if len(sizes) > 1 and any(sizes.values()):
        cutoff = _MIN_LISTED_TERM * max(sizes.values())
        listed = [name for name in keys_by_value(sizes) if sizes[name] >= cutoff]
        entries = ", ".join(f"{name} {format_signed(terms[name].total)}" for name in listed)
        sentences.append(f"The difference comes from these parts of the reward: {entries}.")
    if decomposition.beyond_horizon:
        within = format_signed(sum(term.within for term in terms.values()))
        sentences.append(
            f"Of the difference, {within} comes within {format_steps(horizon)}, "
            f"and {format_signed(decomposition.beyond_horizon)} later."
        )
    return sentences


def _describe_verification(
    answer: SingleAgentAnswer, comparison: Comparison, verification: Verification
) -> list[str]:
    real, predicted, actual = verification.comparison, answer.decomposition, verification.decomposition
    reasons = [real.cannot_tell_reason] if real.cannot_tell_reason else []
    if real.return_gap is None or real.interval is None or predicted is None or actual is None:
        return reasons
    interval = " to ".join(map(format_number, real.interval))
    note = "" if real.is_exact else f"over {real.num_pairs} pairs of runs; 90% interval {interval}"
    sentences = [text.describe_real_gap(comparison, real.return_gap, note)]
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
    return sentences + reasons
