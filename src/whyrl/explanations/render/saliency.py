"""An answer about an agent that sees pixels or has a memory, in words and as bars."""

import numpy as np

from whyrl.explanations.explainer import Answer
from whyrl.explanations.render import text
from whyrl.explanations.render.text import Sections, number
from whyrl.viz.bars import bars_scene
from whyrl.viz.scene import Scene

_PLACES = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_MOST_NAMED, _MOST_BARS = 3, 18


def of_replay(answer: Answer) -> Sections:
    quoted = text.with_quoted_actions(answer)
    sections = {
        text.DECISION: [f"At step {answer['step']}, the agent chose {quoted['action_name']}."],
        text.WHY: text.of_preferences(answer["preferences"]),
    }
    if answer.get("why_not") == answer["action_name"]:
        sections[text.WHY_NOT] = [f"{quoted['why_not']} is what the agent chose."]
    elif "why_not" in answer:
        how = "once each" if answer["pairs"] == 1 else f"{answer['pairs']} times each"
        sections[text.WHY_NOT] = [
            text.of_verdict(quoted, "earns", "90% interval", judge="replays"),
            f"Both were played for real, {how}, to the end or for up to {answer['look_ahead']:,} steps.",
            *text.of_doubt(answer),
        ]
    trust = [
        "There is no causal chain, since a world model holds no pixels, text, sequence, graph or memory."
    ]
    return sections | {text.LOOKED_AT: _looked_at(answer["saliency"]), text.TRUST: trust}


def scenes(answer: Answer) -> dict[str, Scene | None]:
    liked = answer["preferences"]
    scores = liked.get("q_values") or liked.get("probabilities")
    return {
        text.WHY: bars_scene(scores, format_value=number) if scores and len(scores) <= _MOST_BARS else None
    }


def _looked_at(saliency: dict[str, float] | list[list[float]]) -> list[str]:
    if isinstance(saliency, dict):
        weights = saliency
    else:
        weights, grid = dict[str, float](), np.array(saliency)
        for (row, column), weight in np.ndenumerate(grid):
            place = f"the {_PLACES[3 * row // len(grid)][3 * column // grid.shape[1]]}"
            weights[place] = weights.get(place, 0.0) + float(weight)
    if not (total := sum(weights.values())):
        return ["No one part of this observation sways it."]
    ranked = sorted(weights, key=lambda name: -weights[name])[:_MOST_NAMED]
    shares = [f"{name} ({weights[name] / total:.0%})" for name in ranked if weights[name] >= 0.005 * total]
    where = "" if isinstance(saliency, dict) else " in the picture"
    return [f"What sways it most{where}: {', '.join(shares)}."]
