"""A board for people: coloured text with coordinates, or pixels."""

from string import ascii_lowercase

import numpy as np

from whyrl.core.colours import BLUE, GREY, ORANGE
from whyrl.envs.games.boards.board import CONNECT_FOUR, HEX
from whyrl.envs.simulators.canvas import Canvas

# The letters differ as well as the colours, for pipes and for eyes that need it.
_STONES = {1: ("X", "bold bright_blue"), -1: ("O", "bold yellow")}
_COLOURS = {1: BLUE, -1: ORANGE, 0: "#e4e7eb"}


def as_text(kind: int, cells: np.ndarray, *, fresh: np.ndarray, offered: np.ndarray) -> str:
    """In rich's markup. `fresh` stones are highlighted, and `offered` cells marked as legal."""
    rows, columns = cells.shape
    labels = [str(n + 1) for n in range(columns)] if kind == CONNECT_FOUR else ascii_lowercase[:columns]
    # In Hex, each pair of edges has the colour of the player who must join it.
    across, down = (_STONES[1][1], _STONES[-1][1]) if kind == HEX else ("dim", "dim")
    gap = 4 if kind == HEX else 3
    header = f"   [{across}]{''.join(label.rjust(2).ljust(gap) for label in labels).rstrip()}[/]"
    lines = [header]
    for row in range(rows):
        indent = "  " * (row + 1) if kind == HEX else ""
        number = "  " if kind == CONNECT_FOUR else f"[{down}]{row + 1:2}[/]"
        marks = [_mark(cells[row, at], fresh[row, at], offered[row, at]) for at in range(columns)]
        lines.append(f"{indent}{number}  {(' ' * (gap - 1)).join(marks)}" + f" {number}" * (kind == HEX))
    if kind == HEX:
        lines += [
            "  " * (rows + 1) + header,
            f"[{across}]X joins top to bottom[/], [{down}]O left to right[/].",
        ]
    return "\n".join(lines)


def _mark(stone: int, fresh: bool, offered: bool) -> str:
    if not stone:
        return "[green]+[/]" if offered else "[dim].[/]"
    letter, style = _STONES[stone]
    return f"[{style}{' reverse' * bool(fresh)}]{letter}[/]"


def as_pixels(kind: int, cells: np.ndarray) -> np.ndarray:
    rows, columns = cells.shape
    slant, pitch = (0.5, 0.87) if kind == HEX else (0.0, 1.0)

    def point(row: float, column: float) -> tuple[float, float]:
        return column + slant * row, -pitch * row

    width = max(columns + slant * rows + 1, 1.5 * (pitch * rows + 1))
    canvas = Canvas(centre=point((rows - 1) / 2, (columns - 1) / 2), width=width)
    top, left, bottom, right = -0.75, -0.75, rows - 0.25, columns - 0.25
    for edge in (top, bottom):
        canvas.line([point(edge, left), point(edge, right)], thickness=0.08, colour=BLUE if slant else GREY)
    for edge in (left, right):
        canvas.line([point(top, edge), point(bottom, edge)], thickness=0.08, colour=ORANGE if slant else GREY)
    for (row, column), stone in np.ndenumerate(cells):
        canvas.disc(point(row, column), radius=0.43, colour=_COLOURS[stone])
    return canvas.pixels()
