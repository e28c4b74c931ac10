"""The figures that several kinds of answer share: a chain, and a pair of trajectories."""

from whyrl.explanations.answers import Chain, Comparison, Decision, Link, Node
from whyrl.viz.chain_scene import ChainEdge, ChainNode, chain_scene
from whyrl.viz.formatting import format_number, format_signed, format_value
from whyrl.viz.scene import Scene
from whyrl.viz.trajectories_scene import trajectories_scene

Figures = dict[str, Scene]
"""Figures by the heading that each belongs under."""

_ROW_ORDER = ("action", "move", "state", "outcome", "reward", "ending")


def chain_figure(chain: Chain, legend: str) -> Scene:
    """Return a figure with a row for each variable of the chain, and a column for each step."""
    by_kind = sorted(chain.nodes, key=lambda node: _ROW_ORDER.index(node.kind))
    rows = list(dict.fromkeys((node.kind, node.variable) for node in by_kind))
    nodes = [
        ChainNode(rows.index((node.kind, node.variable)), node.step, node.kind, _label(node), _tooltip(node))
        for node in chain.nodes
    ]
    largest_effect: dict[int, float] = {}  # into each node
    for link in chain.links:
        largest_effect[link.child] = max(largest_effect.get(link.child, 0), abs(link.effect or 0))
    edges = [_edge(chain, link, largest_effect[link.child]) for link in chain.links]
    return chain_scene([variable for _, variable in rows], nodes, edges, legend=legend)


def trajectories_figure(
    panels: dict[str, list[list[float]]], decision: Decision, comparison: Comparison
) -> Scene:
    """Return a plot for each panel, with one curve for the chosen action and one for the alternative."""
    names = f"{decision.action_name} (chosen)", comparison.alternative
    return trajectories_scene(panels, names, format_value=format_number)


def _edge(chain: Chain, link: Link, largest_effect: float) -> ChainEdge:
    parent, child = chain.nodes[link.parent], chain.nodes[link.child]
    tooltip = f"{parent.variable} to {child.variable}"
    if link.effect is not None:
        tooltip += f", effect {format_number(link.effect)}"
    if link.attention is not None:
        tooltip += f", attention {format_number(link.attention)}"
    # The action did not change the state at the decision, so an edge from there is drawn as neutral.
    is_condition = parent.kind == "state" and parent.step == 0
    strength = 0 if is_condition else (link.effect or 0.0) / (largest_effect or 1)
    return ChainEdge(link.parent, link.child, strength, tooltip)


def _label(node: Node) -> str:
    if node.step == 0 or node.is_categorical:
        return format_value(node.value)
    if node.kind != "ending":
        return format_signed(node.difference)
    if node.difference:
        return f"{node.difference:+.0%}"
    return "yes" if node.value else "not yet"


def _tooltip(node: Node) -> str:
    tooltip = f"{node.variable}: {format_value(node.value)}"
    if node.counterfactual is not None and node.counterfactual != node.value:
        tooltip += f", otherwise {format_value(node.counterfactual)}"
    return tooltip
