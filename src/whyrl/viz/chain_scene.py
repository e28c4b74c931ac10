"""The drawing of a causal chain, with a row for each variable and a column for each step."""

from collections.abc import Sequence
from typing import NamedTuple

from whyrl.core.colours import BLUE, DARK_GREY, GREEN, GREY, INK, ORANGE, PALE_BLUE, PALE_GREEN, PALE_GREY
from whyrl.viz.scene import CHAR_WIDTH, Curve, Point, Scene, Shape, Text, arrow_head, box, truncate

_ROW_HEIGHT, _COLUMN_WIDTH, _HEADER_HEIGHT = 38, 142, 26
_NODE_WIDTH, _NODE_HEIGHT, _ARROW_HEAD_LENGTH = 82, 24, 7
_MAX_NAME_LENGTH, _MAX_LABEL_LENGTH = 24, 12


class ChainNode(NamedTuple):
    """One variable at one step."""

    row: int  # the index of its variable's name
    step: int  # 0 is the step that is explained
    kind: str  # such as action, state or reward; it decides the colour
    label: str
    tooltip: str


class ChainEdge(NamedTuple):
    """The effect of one node on another, each given by its index."""

    parent: int
    child: int
    weight: float  # from -1 to 1; an edge of weight 0 is dashed
    tooltip: str


def chain_scene(
    names: Sequence[str], nodes: Sequence[ChainNode], edges: Sequence[ChainEdge], *, legend: str
) -> Scene:
    """Return the drawing of a causal chain over the variables `names`, with `legend` below it."""
    names = [truncate(name, _MAX_NAME_LENGTH) for name in names]
    last_step = max(node.step for node in nodes)
    left = 24 + round(13 * CHAR_WIDTH * max(map(len, names)))
    right = left + _COLUMN_WIDTH * last_step + _NODE_WIDTH + 34
    bottom = _HEADER_HEIGHT + _ROW_HEIGHT * len(names)

    shapes: list[Shape] = []
    for row, name in enumerate(names):
        top = _HEADER_HEIGHT + _ROW_HEIGHT * row
        if row % 2 == 0:
            shapes.append(box(0, top, right, _ROW_HEIGHT, PALE_GREY))
        shapes.append(Text(10, top + _ROW_HEIGHT / 2, name, 13))
    for step in range(last_step + 1):
        x = left + _COLUMN_WIDTH * step + _NODE_WIDTH / 2
        shapes.append(Text(x, 10, _column_heading(step), 12, DARK_GREY, "center"))

    # The middle of each node's left side.
    positions = [
        (left + _COLUMN_WIDTH * node.step, _HEADER_HEIGHT + _ROW_HEIGHT * (node.row + 0.5)) for node in nodes
    ]
    for edge in sorted(edges, key=lambda edge: abs(edge.weight)):  # The strongest are drawn on top.
        curve = _edge_curve(edge, positions[edge.parent], positions[edge.child])
        shapes += [curve, arrow_head(curve)]
    for node, (x, y) in zip(nodes, positions, strict=True):
        fill, outline, text_colour = _node_colours(node)
        label = truncate(node.label, _MAX_LABEL_LENGTH)
        shapes.append(box(x, y - _NODE_HEIGHT / 2, _NODE_WIDTH, _NODE_HEIGHT, fill, outline, node.tooltip))
        shapes.append(Text(x + _NODE_WIDTH / 2, y, label, 12, text_colour, "center"))
    shapes.append(Text(0, bottom + 16, legend, 12, DARK_GREY))
    return Scene(max(right, 12 * CHAR_WIDTH * 0.9 * len(legend)), bottom + 28, shapes)


def _column_heading(step: int) -> str:
    if step == 0:
        return "now"
    return "+1 step" if step == 1 else f"+{step} steps"


def _edge_curve(edge: ChainEdge, parent: Point, child: Point) -> Curve:
    x, y = parent[0] + _NODE_WIDTH, parent[1]
    child_x, child_y = child
    if child_x < x:  # Both are in one column, as when a reward depends on a state of its own step.
        bulge = x + min(40, 24 + (child_y - y) / 12)
        points = [(x, y), (bulge, y), (bulge, child_y), (x + _ARROW_HEAD_LENGTH, child_y)]
    else:
        middle = (x + child_x) / 2
        end = child_x - _ARROW_HEAD_LENGTH
        points = [(x, y), (middle, y), (middle - _ARROW_HEAD_LENGTH, child_y), (end, child_y)]
    if edge.weight == 0:
        return Curve(points, GREY, is_dashed=True, degree=3, tooltip=edge.tooltip)
    colour = BLUE if edge.weight > 0 else ORANGE
    return Curve(points, colour, round(1 + 1.6 * abs(edge.weight), 1), degree=3, tooltip=edge.tooltip)


def _node_colours(node: ChainNode) -> tuple[str, str, str]:
    """Return the colours of a node's fill, outline and text."""
    if node.kind in ("action", "move") and node.step == 0:
        return INK, INK, "white"
    if node.kind in ("reward", "ending"):
        return PALE_GREEN, GREEN, INK
    if node.step == 0:
        return "white", GREY, DARK_GREY
    return PALE_BLUE, BLUE, INK
