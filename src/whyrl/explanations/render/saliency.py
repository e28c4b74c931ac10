"""Sentences, figures and the heat map for the answer of the saliency explainer."""

import numpy as np
from PIL import Image, ImageColor

from whyrl.core.colours import ORANGE
from whyrl.explanations.answers import Answer
from whyrl.explanations.render import text
from whyrl.explanations.render.comparison import describe_basis, describe_comparison
from whyrl.explanations.render.figures import Figures
from whyrl.explanations.saliency.answer import SaliencyAnswer
from whyrl.viz.bars import bars_scene
from whyrl.viz.formatting import format_number, keys_by_value

_REGIONS = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_MAX_LISTED, _MIN_LISTED_FRACTION, _MAX_BARS = 3, 0.005, 18
_HEAT_MAP_PIXELS, _HEAT_MAP_OPACITY = 420, 0.75


def describe(answer: SaliencyAnswer) -> text.Sections:
    """Return the answer as sentences."""
    sections = {text.DECISION: [text.describe_decision(answer.decision)]}
    if answer.comparison:
        sections[text.WHY_NOT] = describe_comparison(answer.decision, answer.comparison)
    sections[text.WHY] = text.describe_preferences(answer.decision.preferences)
    sections[text.LOOKED_AT] = [] if answer.saliency is None else [_describe_saliency(answer.saliency)]
    sections[text.TRUST] = [
        *describe_basis(answer.comparison, answer.gamma),
        "There is no causal chain for images, text, sequences, graphs, more than 1,000 inputs or a memory.",
    ]
    return sections


def draw(answer: SaliencyAnswer) -> Figures:
    """Return a bar chart of the Q-values or probabilities, unless there are too many actions."""
    preferences = answer.decision.preferences
    scores = preferences.q_values or preferences.probabilities
    if not scores or len(scores) > _MAX_BARS:
        return {}
    return {text.WHY: bars_scene(scores, format_value=format_number)}


def heat_map_of(answer: Answer) -> np.ndarray | None:
    """Return the saliency [rows, columns] over an image, or None if the answer has none."""
    if isinstance(answer, SaliencyAnswer) and isinstance(answer.saliency, list):
        return np.array(answer.saliency)
    return None


def overlay_heat_map(frame: np.ndarray, heat_map: np.ndarray) -> np.ndarray:
    """Return an enlarged RGB frame that is tinted orange where the saliency is high."""
    zoom = max(1, _HEAT_MAP_PIXELS // max(frame.shape[:2]))
    frame = frame.repeat(zoom, 0).repeat(zoom, 1)
    height, width = frame.shape[:2]
    normalized = Image.fromarray((heat_map / (heat_map.max() or 1)).astype(np.float32))
    resized = np.asarray(normalized.resize((width, height), Image.Resampling.BICUBIC))
    alpha = _HEAT_MAP_OPACITY * resized.clip(0, 1)[..., None]
    return (frame * (1 - alpha) + np.array(ImageColor.getrgb(ORANGE)) * alpha).astype(np.uint8)


def _describe_saliency(saliency: dict[str, float] | list[list[float]]) -> str:
    if isinstance(saliency, dict):
        weights, parts = saliency, "inputs"
    else:
        weights, parts = _sum_by_region(np.array(saliency)), "parts of the image"
    total = sum(weights.values())
    if not total:
        return "No single part of this observation changes the agent's action scores."
    entries = [
        f"{name} ({weights[name] / total:.0%})"
        for name in keys_by_value(weights)[:_MAX_LISTED]
        if weights[name] >= _MIN_LISTED_FRACTION * total
    ]
    return f"The most salient {parts}: {', '.join(entries)}."


def _sum_by_region(grid: np.ndarray) -> dict[str, float]:
    """Return the total saliency in each ninth of the image, by its name."""
    totals: dict[str, float] = {}
    for (row, column), weight in np.ndenumerate(grid):
        region = f"the {_REGIONS[3 * row // grid.shape[0]][3 * column // grid.shape[1]]}"
        totals[region] = totals.get(region, 0.0) + float(weight)
    return totals
