"""Sentences and bar charts for the answer of the Rock-Paper-Scissors explainer."""

from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.render import text
from whyrl.explanations.render.figures import Figures
from whyrl.explanations.rps.answer import RPSAnswer
from whyrl.viz.bars import bars_scene
from whyrl.viz.formatting import format_number, keys_by_value

_PAST_THROWS, _PREDICTORS = "past throws it attended to", "predictors it attended to"
_MAX_LISTED = 3
_ROTATION_NAMES = ("{}", "what beats {}", "what loses to {}")


def describe(answer: RPSAnswer) -> text.Sections:
    """Return the answer as sentences."""
    decision = answer.decision
    headline = f"At step {decision.step}, the agent threw {decision.action_name} against {answer.opponent}."
    sections = {text.DECISION: [headline], text.WHY: _describe_choice(answer)}
    if answer.comparison:
        sections[text.WHY_NOT] = _describe_comparison(answer, answer.comparison)
    if real := answer.verification:
        sections[text.VERIFIED] = [
            f"The opponent threw {real.opponent_throw}, so on this throw the gap was {real.return_gap:+g}."
        ]
    for heading, weights in _attention_by_heading(answer).items():
        sections[heading] = [f"{weights[name]:.0%}: {name}." for name in keys_by_value(weights)[:_MAX_LISTED]]
    sections[text.LOOKED_AT] = text.describe_preferences(decision.preferences)
    sections[text.TRUST] = [
        "These are the agent's own estimates. A high attention weight does not prove that an input mattered."
    ]
    if answer.prediction_accuracy is not None:
        sections[text.TRUST].append(
            f"So far it has predicted {answer.prediction_accuracy:.0%} of the opponent's throws. "
            "Random guesses would get 33%."
        )
    return sections


def draw(answer: RPSAnswer) -> Figures:
    """Return bar charts of the attention weights."""
    return {
        heading: bars_scene(weights, format_value="{:.0%}".format)
        for heading, weights in _attention_by_heading(answer).items()
    }


def _attention_by_heading(answer: RPSAnswer) -> dict[str, dict[str, float]]:
    """Return the labelled attention weights on predictors and on past throws, where the agent has them."""
    attention = {}
    if answer.predictors:
        attention[_PREDICTORS] = {
            _ROTATION_NAMES[entry.rotation].format(entry.predictor): entry.attention
            for entry in answer.predictors
        }
    if answer.past_throws:
        attention[_PAST_THROWS] = {
            f"step {throw.step}, {throw.agent_throw} against {throw.opponent_throw}": throw.attention
            for throw in reversed(answer.past_throws)
        }
    return attention


def _describe_choice(answer: RPSAnswer) -> list[str]:
    sentences = []
    if predicted := answer.opponent_probabilities:
        entries = ", ".join(f"{throw} ({predicted[throw]:.0%})" for throw in keys_by_value(predicted))
        sentences.append(f"It expected the opponent to throw {entries}.")
    probabilities = answer.decision.preferences.probabilities
    if answer.falling_back:
        sentences.append("Its own choices had been losing, so it threw uniformly at random.")
    elif probabilities:
        probability = probabilities[answer.decision.action_name]
        sentences.append(f"It sampled its throw, and this one had a probability of {probability:.0%}.")
    else:
        sentences.append("It chose the throw with the highest Q-value.")
    return sentences


def _describe_comparison(answer: RPSAnswer, comparison: Comparison) -> list[str]:
    chosen, alternative, gap = answer.decision.action_name, comparison.alternative, comparison.return_gap
    assert gap is not None
    if chosen == alternative:
        return [f"{alternative} is what the agent threw."]
    if comparison.verdict is Verdict.NO_DIFFERENCE:
        return [
            f"Its Q-values for {chosen} and {alternative} were about equal (a gap of {format_number(gap)})."
        ]
    direction = "higher" if comparison.verdict is Verdict.RIGHT else "lower"
    sentences = [
        f"Its Q-value for {chosen} was {format_number(abs(gap))} {direction} than for {alternative}."
    ]
    if (immediate := answer.immediate_gap) is not None:
        sentences.append(
            f"Of the gap, {immediate:+.2f} is on this throw, and {gap - immediate:+.2f} on later ones."
        )
    return sentences
