"""What the user may choose about a report."""

import re
from typing import NamedTuple

from whyrl.core.errors import InputError, short_repr

CHECKPOINTS = ("best", "last")
X_AXES = ("steps", "seconds")
_INCHES_PER_UNIT = {"in": 1, "cm": 1 / 2.54, "mm": 1 / 25.4}
_MIN_INCHES, _MAX_INCHES = 1.2, 20


class ReportOptions(NamedTuple):
    """The options of `whyrl report`."""

    pdf: bool = False
    checkpoint: str = "best"  # whose scores are compared
    panel: tuple[float, float] | None = None  # the width and height of a figure for a paper, in inches
    x_axis: str = "steps"  # of that figure


def parse_options(*, pdf: bool, checkpoint: str, panel: str | None, x_axis: str | None) -> ReportOptions:
    """Return the options that the command's flags give, or raise InputError."""
    if x_axis and not panel:
        raise InputError("--x-axis is for --panel. The page's own curves show both steps and seconds.")
    x_axis = x_axis or X_AXES[0]
    for flag, value, choices in (("--checkpoint", checkpoint, CHECKPOINTS), ("--x-axis", x_axis, X_AXES)):
        if value not in choices:
            raise InputError(f"{flag} should be {' or '.join(choices)}, not {short_repr(value)}.")
    return ReportOptions(pdf or bool(panel), checkpoint, _parse_size(panel) if panel else None, x_axis)


def _parse_size(text: str) -> tuple[float, float]:
    if match := re.fullmatch(r"(\d*\.?\d+)(in|cm|mm)?x(\d*\.?\d+)(in|cm|mm)?", text.lower().replace(" ", "")):
        width = float(match[1]) * _INCHES_PER_UNIT[match[2] or match[4] or "in"]
        height = float(match[3]) * _INCHES_PER_UNIT[match[4] or match[2] or "in"]
        if all(_MIN_INCHES <= side <= _MAX_INCHES for side in (width, height)):
            return width, height
    raise InputError(
        f"--panel should be a width and a height of {_MIN_INCHES} to {_MAX_INCHES} inches, such as 3.25x2.4 "
        f"or 8x6cm, not {short_repr(text)}."
    )
