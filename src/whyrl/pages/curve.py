"""A run's learning curve."""

from collections.abc import Sequence
from pathlib import Path

from whyrl.core.colours import ACCENT, BODY

Points = Sequence[tuple[float, float]]


def draw_curve(path: Path, *, title: str, training: Points, evaluation: Points) -> None:
    # A bare Figure needs no display, and leaves pyplot's state to the caller's program.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=120)
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.13, top=0.9)
    axes = figure.subplots()
    if training:
        axes.plot(*zip(*training, strict=True), color=BODY, label="training, last 100 episodes")
    if evaluation:
        axes.plot(
            *zip(*evaluation, strict=True), "o-", color=ACCENT, markersize=4, label="evaluation, greedy"
        )
    axes.set_title(title, loc="left", parse_math=False)
    axes.set(xlabel="environment steps", ylabel="mean return", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if training or evaluation:
        axes.legend(frameon=False)
    figure.savefig(path)
