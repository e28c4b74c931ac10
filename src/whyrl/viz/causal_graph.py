"""A causal graph as arrows, and as a table of strengths."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.core.colours import BLUE, GREY, INK, ORANGE
from whyrl.viz.scene import truncate

_MOST_FOR_ARROWS = 16
_FAINTEST, _BOLDEST = 1e-3, 3.0  # strengths
_LONGEST_NAME = 24


def draw_graph(
    path: Path,
    *,
    title: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    num_states: int,
    strength: np.ndarray,
    present: np.ndarray,
    undecided: np.ndarray,
) -> None:
    """The arrays are [outputs, inputs]. The first `states` of each side are the state."""
    from matplotlib.figure import Figure

    parents, children = ([truncate(name, _LONGEST_NAME) for name in side] for side in (inputs, outputs))
    rows = max(strength.shape)
    has_arrows = rows <= _MOST_FOR_ARROWS
    height = 2.4 + 0.42 * rows if has_arrows else min(3 + 0.2 * rows, 20)
    figure = Figure(figsize=(height + 1 + 6 * has_arrows, height), dpi=110, layout="constrained")
    panels = figure.subplots(1, 1 + has_arrows, squeeze=False, width_ratios=[6, height][-1 - has_arrows :])[0]
    boldness = np.log(strength.clip(_FAINTEST, _BOLDEST) / _FAINTEST) / np.log(_BOLDEST / _FAINTEST)
    if has_arrows:
        _arrows(panels[0], parents, children, num_states, boldness, present, undecided)
    _table(panels[-1], parents, children, strength, boldness, present, undecided, with_numbers=has_arrows)
    figure.suptitle(title, x=0.01, ha="left", parse_math=False)
    figure.savefig(path)


def _arrows(
    axes: Any,
    inputs: list[str],
    outputs: list[str],
    states: int,
    boldness: np.ndarray,
    present: np.ndarray,
    undecided: np.ndarray,
) -> None:
    for row, column in np.argwhere(present | undecided):
        is_sure, weight = present[row, column], boldness[row, column]
        look = {
            "color": GREY if not is_sure else BLUE if column < states else ORANGE,
            "linewidth": 0.7 + 2 * weight * is_sure,
            "linestyle": "-" if is_sure else "--",
            "alpha": 0.45 + 0.5 * weight,
        }
        axes.annotate("", (1, row), (0, column), arrowprops={"arrowstyle": "-|>", "shrinkB": 4, **look})
    for x, names, align in ((-0.04, inputs, "right"), (1.04, outputs, "left")):
        for place, name in enumerate(names):
            box = {
                "boxstyle": "round,pad=0.35",
                "facecolor": "white",
                "edgecolor": BLUE if place < states else ORANGE,
            }
            axes.text(x, place, name, ha=align, va="center", color=INK, bbox=box, parse_math=False)
    axes.set(xlim=(-0.5, 1.5), ylim=(max(present.shape) - 0.5, -0.5))
    axes.set_title("Thicker is stronger; dashed is undecided", fontsize=9, color=INK)
    axes.axis("off")


def _table(
    axes: Any,
    inputs: list[str],
    outputs: list[str],
    strength: np.ndarray,
    boldness: np.ndarray,
    present: np.ndarray,
    undecided: np.ndarray,
    *,
    with_numbers: bool,
) -> None:
    axes.imshow(
        np.where(present, 0.15 + 0.85 * boldness, np.nan), cmap="Blues", vmin=0, vmax=1.1, aspect="auto"
    )
    for row, column in np.argwhere(undecided | (present & with_numbers)):
        text = (
            "?"
            if undecided[row, column]
            else f"{strength[row, column]:.2g}"
            if strength[row, column]
            else "given"
        )
        colour = "white" if present[row, column] and boldness[row, column] > 0.6 else INK
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
    size = 9 if with_numbers else 7
    axes.set_xticks(
        range(len(inputs)),
        inputs,
        rotation=45 if with_numbers else 90,
        ha="right",
        rotation_mode="anchor",
        fontsize=size,
        parse_math=False,
    )
    axes.set_yticks(range(len(outputs)), outputs, fontsize=size, parse_math=False)
    axes.set_title("What each input tells of each output, in nats a step", fontsize=9, color=INK)
