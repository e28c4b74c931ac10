"""An episode with a scrubber. Each step is ready HTML in a template, so the script never handles any text."""

import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources
from typing import NamedTuple

import numpy as np
from PIL import Image

from whyrl.core import colours
from whyrl.viz.page import document, png_data_url
from whyrl.viz.scene import Scene, as_svg

_LARGEST_FRAME, _FASTEST = (600, 400), 15


class StepView(NamedTuple):
    step: int
    importance: float
    frame: np.ndarray
    state: Mapping[str, str]
    headline: str
    verdict: str | None
    sections: Mapping[str, Sequence[str]]
    scenes: Mapping[str, Scene | None]  # by the heading that each goes under


def episode_page(
    title: str,
    about: str,
    moments: Iterable[StepView],
    *,
    initial_step: int,
    decisive_steps: Sequence[int],
    fps: float,
) -> str:
    """All text is escaped here."""
    templates, stakes = [], {}
    for moment in moments:
        templates.append(_template(moment))
        stakes[moment.step] = moment.importance
    first, last, highest = min(stakes), max(stakes), max(stakes.values()) or 1
    bars = "".join(
        f"M{step - first + 0.5},1v-{value / highest:.2f}" for step, value in stakes.items() if value
    )
    jumps = "".join(f'<button data-jump="{step}">step {step}</button>' for step in decisive_steps)
    controls = f"""<p class="about">{escape(about)}</p>
<nav data-delay="{1000 / min(fps, _FASTEST):.0f}">
<button id="play">Play</button>
<button data-move="-1" aria-label="Back one step">&larr;</button>
<button data-move="1" aria-label="On one step">&rarr;</button>
<div class="track"><svg viewBox="0 0 {len(stakes)} 1" preserveAspectRatio="none">
<title>How much hangs on each step</title>
<path d="{bars}"/></svg>
<input id="step" type="range" min="{first}" max="{last}" value="{initial_step}"
 aria-label="Step" autocomplete="off"></div>
<output for="step"></output>{f'<span class="jumps">Most decisive: {jumps}</span>' * bool(jumps)}
</nav>
<main></main>
<noscript>This page needs JavaScript to show its steps.</noscript>"""
    palette = "".join(
        f"--{name.lower()}: {getattr(colours, name)};"
        for name in dir(colours)
        if name.isupper() and name != "SERIES"
    )
    style, script = (
        resources.files("whyrl.viz").joinpath(f"episode_page.{kind}").read_text("utf-8")
        for kind in ("css", "js")
    )
    return document(
        title, [controls, *templates, f"<script>\n{script}</script>"], style=f":root {{{palette}}}\n{style}"
    )


def _template(moment: StepView) -> str:
    picture, png = Image.fromarray(moment.frame), io.BytesIO()
    picture.thumbnail(_LARGEST_FRAME)
    picture.quantize(64, method=Image.Quantize.FASTOCTREE).save(png, "png")
    state = "".join(f"<dt>{escape(name)}<dd>{escape(value)}" for name, value in moment.state.items())
    source, (width, height) = png_data_url(png.getvalue()), picture.size
    sections = {heading: _section(moment, heading) for heading in moment.sections}
    # The last two are short, and fill the room under the picture.
    main, beside = ("".join(part) for part in (list(sections.values())[:-2], list(sections.values())[-2:]))
    return f"""<template id="step-{moment.step}"><aside>
<img alt="The environment" width="{width}" height="{height}" src="{source}"><dl>{state}</dl>{beside}</aside>
<article><h2>{escape(moment.headline)}</h2>{main}</article></template>"""


def _section(moment: StepView, heading: str) -> str:
    verdict, said = escape(moment.verdict or "") * (heading == "why not"), moment.sections[heading]
    badge = f' <span class="verdict" data-verdict="{verdict}">{verdict}</span>' * bool(verdict)
    lines = "".join(f"<li{' class=warning' * line.startswith('Warning')}>{escape(line)}" for line in said)
    figure = f"<figure>{as_svg(scene)}</figure>" if (scene := moment.scenes.get(heading)) else ""
    return f"<section><h3>{escape(heading.capitalize())}{badge}</h3><ul>{lines}</ul>{figure}</section>"
