"""Drawing the latest throws of a match."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from whyrl.core.colours import GREY, INK, SERIES
from whyrl.envs.rps.game import PAYOFF, THROWS

_ROUNDS_SHOWN = 12
_CELL, _MARGIN = 40, 16  # pixels


def draw_throws(throws: np.ndarray) -> np.ndarray:
    """Return an RGB image of the last rounds of `throws` [rounds, 2], with each winning throw coloured."""
    image = Image.new("RGB", (2 * _MARGIN + _ROUNDS_SHOWN * _CELL, 4 * _MARGIN + 2 * _CELL), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    lead = PAYOFF[throws[:, 0], throws[:, 1]].sum()
    draw.text((_MARGIN, _MARGIN - 4), f"After {len(throws):,} throws, the lead is {lead:+.0f}", INK, font)
    for column, pair in enumerate(throws[-_ROUNDS_SHOWN:]):
        for player, throw in enumerate(pair):
            x, y = _MARGIN + column * _CELL, 3 * _MARGIN + player * _CELL
            wins = PAYOFF[throw, pair[1 - player]] > 0
            fill, text_colour = (SERIES[player], "white") if wins else (None, INK)
            draw.ellipse((x + 2, y + 2, x + _CELL - 2, y + _CELL - 2), fill, GREY)
            draw.text(
                (x + _CELL / 2, y + _CELL / 2), THROWS[throw][0].upper(), text_colour, font, anchor="mm"
            )
    return np.asarray(image)
