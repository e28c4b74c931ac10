"""The latest throws of a match, drawn."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from whyrl.core.colours import GREY, INK, SERIES
from whyrl.envs.rps.game import PAYOFF, THROWS

_SHOWN, _CELL, _MARGIN = 12, 40, 16


def draw_throws(throws: np.ndarray) -> np.ndarray:
    """From [throws, seat], oldest first. The winner of each throw is coloured."""
    image = Image.new("RGB", (2 * _MARGIN + _SHOWN * _CELL, 4 * _MARGIN + 2 * _CELL), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    lead = PAYOFF[throws[:, 0], throws[:, 1]].sum()
    pen.text((_MARGIN, _MARGIN - 4), f"After {len(throws):,} throws, the lead is {lead:+.0f}", INK, font)
    for column, pair in enumerate(throws[-_SHOWN:]):
        for seat, throw in enumerate(pair):
            x, y, wins = (
                _MARGIN + column * _CELL,
                3 * _MARGIN + seat * _CELL,
                PAYOFF[throw, pair[1 - seat]] > 0,
            )
            pen.ellipse((x + 2, y + 2, x + _CELL - 2, y + _CELL - 2), SERIES[seat] if wins else None, GREY)
            letter = THROWS[throw][0].upper()
            pen.text((x + _CELL / 2, y + _CELL / 2), letter, "white" if wins else INK, font, anchor="mm")
    return np.asarray(image)
