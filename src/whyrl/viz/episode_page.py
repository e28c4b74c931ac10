"""The HTML page of an explained episode, with a slider that moves through its steps."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from whyrl.viz.page import render
from whyrl.viz.scene import Scene

_MAX_FRAME_SIZE = (600, 400)
_MAX_FPS = 15


class StepView(NamedTuple):
    """Everything that the page shows for one step."""

    step: int
    importance: float  # how much the choice of action matters, which is drawn above the slider
    frame: np.ndarray  # [height, width, 3]
    state: Mapping[str, str]  # each variable's value, as text
    headline: str
    warning: str  # shown above the headline; may be empty
    verdict: str | None  # whether the chosen action was better than the alternative
    sections: Mapping[str, Sequence[str]]  # sentences by heading
    scenes: Mapping[str, Scene]  # drawings by heading


def episode_page(
    title: str,
    introduction: str,
    steps: Iterable[StepView],
    *,
    initial_step: int,
    important_steps: Sequence[int],
    fps: float,
) -> str:
    """Return the page of consecutive `steps`. It opens at `initial_step`, and plays at `fps` or slower."""
    encoded_steps = [_with_encoded_frame(step) for step in steps]
    max_importance = max(step["importance"] for step in encoded_steps) or 1
    return render(
        "episode.html.j2",
        title=title,
        introduction=introduction,
        steps=encoded_steps,
        importance_bars=[step["importance"] / max_importance for step in encoded_steps],
        initial_step=initial_step,
        important_steps=important_steps,
        delay_ms=round(1000 / min(fps, _MAX_FPS)),
    )


def _with_encoded_frame(step: StepView) -> dict[str, Any]:
    """Return a step's fields with a small PNG in place of its frame, so that frames need not be kept."""
    fields = step._asdict()
    image = Image.fromarray(fields.pop("frame"))
    image.thumbnail(_MAX_FRAME_SIZE)
    png = io.BytesIO()
    image.quantize(64, method=Image.Quantize.FASTOCTREE).save(png, "png")
    return fields | {"png": png.getvalue(), "width": image.width, "height": image.height}
