"""An answer about a throw of Rock-Paper-Scissors, in words and as bars."""

from whyrl.explanations.explainer import Answer
from whyrl.explanations.render import text
from whyrl.explanations.render.text import Sections, number
from whyrl.explanations.world_model.comparison import LEVEL, RIGHT
from whyrl.viz.bars import bars_scene
from whyrl.viz.scene import Scene

PAST_THROWS, PREDICTORS = "past throws it attended to", "predictors it attended to"
_MOST_NAMED = 3
_TURNED = ("{}", "what beats {}", "what loses to {}")
_percent = "{:.0%}".format


def of_throw(answer: Answer) -> Sections:
    chosen = answer["action_name"]
    sections = {
        text.DECISION: [f"At step {answer['step']}, the agent threw {chosen} against {answer['opponent']}."],
        text.WHY: _why(answer),
    }
    if "why_not" in answer:
        sections[text.WHY_NOT] = _why_not(answer)
    if real := answer.get("verified"):
        sections[text.VERIFIED] = [
            f"The opponent threw {real['their_throw']}, so on this throw the gap was {real['return_gap']:+g}."
        ]
    for heading, weights in _attention(answer).items():
        ranked = sorted(weights, key=lambda name: -weights[name])[:_MOST_NAMED]
        sections[heading] = [f"{_percent(weights[name])}: {name}." for name in ranked]
    trust = ["These are the agent's own beliefs. Attention shows where it looked, not always what swayed it."]
    if answer["foreseen"] is not None:
        trust.append(
            f"So far it has foreseen {_percent(answer['foreseen'])} of the opponent's throws; chance is 33%."
        )
    return sections | {
        text.LOOKED_AT: text.of_preferences(answer["preferences"]),
        text.TRUST: trust,
    }


def scenes(answer: Answer) -> dict[str, Scene | None]:
    return {
        heading: bars_scene(weights, format_value=_percent) for heading, weights in _attention(answer).items()
    }


def _attention(answer: Answer) -> dict[str, dict[str, float]]:
    past = {
        f"step {throw['step']}, {throw['mine']} against {throw['theirs']}": throw["attention"]
        for throw in reversed(answer["past_throws"])
    }
    predictors = {
        _TURNED[entry["rotation"]].format(entry["predictor"]): entry["attention"]
        for entry in answer["predictors"]
    }
    return {
        heading: weights for heading, weights in ((PREDICTORS, predictors), (PAST_THROWS, past)) if weights
    }


def _why(answer: Answer) -> list[str]:
    chances, liking = answer["prediction"], answer["preferences"]["probabilities"]
    ranked = sorted(chances, key=lambda throw: -chances[throw])
    said = [f"It expected {', '.join(f'{throw} ({_percent(chances[throw])})' for throw in ranked)}."] * bool(
        ranked
    )
    if answer["falling_back"]:
        return [*said, "Its own choices had been losing, so it threw at random."]
    if liking:
        return [
            *said,
            f"It drew its throw by lot, with {_percent(liking[answer['action_name']])} on this one.",
        ]
    return [*said, "It threw what it valued most."]


def _why_not(answer: Answer) -> list[str]:
    chosen, other, gap, now = (
        answer[key] for key in ("action_name", "why_not", "return_gap", "gap_on_this_throw")
    )
    if chosen == other:
        return [f"{other} is what the agent threw."]
    if answer["verdict"] == LEVEL:
        return [f"It valued {chosen} and {other} about the same (a gap of {number(gap)})."]
    said = (
        f"It valued {chosen} {number(abs(gap))} {'above' if answer['verdict'] == RIGHT else 'below'} {other}."
    )
    split = (
        []
        if now is None
        else [f"Of the gap, {now:+.2f} is on this throw, and {gap - now:+.2f} on later ones."]
    )
    return [said, *split]
