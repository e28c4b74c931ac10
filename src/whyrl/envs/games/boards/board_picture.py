"""Shows a board as coloured text with coordinates, or as an image."""

from string import ascii_lowercase

import numpy as np

from whyrl.core.colours import BLUE, GREY, ORANGE
from whyrl.envs.games.boards.board import CONNECT_FOUR, HEX
from whyrl.envs.simulators.canvas import Canvas

# The letters differ as well as the colours, for piped output and for colour-blind readers.
_STONES = {1: ("X", "bold bright_blue"), -1: ("O", "bold yellow")}
_COLOURS = {1: BLUE, -1: ORANGE, 0: "#e4e7eb"}


def as_text(kind: int, cells: np.ndarray, *, just_placed: np.ndarray, legal_cells: np.ndarray) -> str:
    """Return the board in rich's markup. `just_placed` stones are highlighted, and `legal_cells` marked."""
    rows, columns = cells.shape
    labels = [str(n + 1) for n in range(columns)] if kind == CONNECT_FOUR else ascii_lowercase[:columns]
    # In Hex, each pair of edges has the colour of the player who must join it.
    column_style, row_style = (_STONES[1][1], _STONES[-1][1]) if kind == HEX else ("dim", "dim")
    gap = 4 if kind == HEX else 3
    header = f"   [{column_style}]{''.join(label.rjust(2).ljust(gap) for label in labels).rstrip()}[/]"
    lines = [header]
    for row in range(rows):
        indent = "  " * (row + 1) if kind == HEX else ""
        number = "  " if kind == CONNECT_FOUR else f"[{row_style}]{row + 1:2}[/]"
        cell_texts = [
            _cell_text(cells[row, column], just_placed[row, column], legal_cells[row, column])
            for column in range(columns)
        ]
        line = f"{indent}{number}  {(' ' * (gap - 1)).join(cell_texts)}"
        lines.append(f"{line} {number}" if kind == HEX else line)
    if kind == HEX:
        lines += [
            "  " * (rows + 1) + header,
            f"[{column_style}]X joins top to bottom[/], [{row_style}]O left to right[/].",
        ]
    return "\n".join(lines)


def _cell_text(stone: int, just_placed: bool, is_legal: bool) -> str:
    if not stone:
        return "[green]+[/]" if is_legal else "[dim].[/]"
    letter, style = _STONES[stone]
    if just_placed:
        style += " reverse"
    return f"[{style}]{letter}[/]"


def as_pixels(kind: int, cells: np.ndarray) -> np.ndarray:
    """Return an image of the board, [height, width, 3] uint8. Hex's rows are slanted."""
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
