"""A causal graph as a boolean matrix [outputs, inputs], and its conversion to and from variable names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from whyrl.causal.transitions import Schema
from whyrl.core.errors import InputError, did_you_mean, short_repr

Graph = dict[str, list[str]]
"""The name of each output -> the sorted names of its parents."""


class EdgeEvidence(NamedTuple):
    """What discovery found out about each candidate edge. Every array is [outputs, inputs].

    A world model keeps all `possible` edges, because a missing edge harms it more than a spurious one.
    """

    strength: np.ndarray  # the conditional mutual information given all other inputs, in nats per step
    stability: np.ndarray  # the probability that the strength passes the threshold on other data of this size
    present: np.ndarray  # bool
    possible: np.ndarray  # bool: present or undecided

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "EdgeEvidence":
        """Return evidence in which every edge is absent."""
        return EdgeEvidence(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool))

    def with_verdict(self, edges: np.ndarray, verdict: bool | None) -> "EdgeEvidence":
        """Return a copy with the masked `edges` present (True), absent (False) or undecided (None)."""
        return EdgeEvidence(
            self.strength,
            np.where(edges, 0.5 if verdict is None else verdict, self.stability),
            np.where(edges, verdict is True, self.present),
            np.where(edges, verdict is not False, self.possible),
        )


class Edge(TypedDict):
    """One candidate edge, as causal-edges.json holds it."""

    parent: str
    child: str
    strength: float
    stability: float
    verdict: str  # "present", "undecided" or "absent"


def self_edges(schema: Schema) -> np.ndarray:
    """Return [outputs, inputs] bool: the edge from each state variable to its own next value."""
    edges = np.eye(len(schema.outputs), len(schema.inputs), dtype=bool)
    edges[len(schema.state) :] = False
    return edges


def edges_to_graph(schema: Schema, edges: np.ndarray) -> Graph:
    """Return the parents of each output, by name."""
    names = np.array(schema.input_names, object)
    return {output: sorted(names[row]) for output, row in zip(schema.output_names, edges, strict=True)}


def graph_to_edges(schema: Schema, graph: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Return the edge matrix of a graph. An output that the graph leaves out has no parents."""
    edges = np.zeros((len(schema.outputs), len(schema.inputs)), bool)
    for output, parents in graph.items():
        row = _output_index(schema, output)
        for parent in parents:
            edges[row, _index_of(parent, schema.input_names, "an input")] = True
    return edges


def parse_edges(schema: Schema, texts: Sequence[str]) -> np.ndarray:
    """Return the matrix of edges written as PARENT:CHILD or PARENT->CHILD, where * is every variable."""
    edges = np.zeros((len(schema.outputs), len(schema.inputs)), bool)
    for text in texts:
        names = [name.strip() for name in text.split("->" if "->" in text else ":")]
        if len(names) != 2:
            raise InputError(f"Write the edge {short_repr(text)} as PARENT:CHILD.")
        parent, child = names
        columns = slice(None) if parent == "*" else _index_of(parent, schema.input_names, "an input")
        rows = slice(None) if child == "*" else _output_index(schema, child)
        edges[rows, columns] = True
    return edges


def edge_list(schema: Schema, evidence: EdgeEvidence) -> list[Edge]:
    """Return every candidate edge with its evidence."""
    verdicts = np.where(evidence.present, "present", np.where(evidence.possible, "undecided", "absent"))
    return [
        Edge(
            parent=schema.inputs[column].name,
            child=schema.outputs[row].name,
            strength=round(float(evidence.strength[row, column]), 5),
            stability=round(float(evidence.stability[row, column]), 3),
            verdict=str(verdicts[row, column]),
        )
        for row, column in np.ndindex(verdicts.shape)
    ]


def _output_index(schema: Schema, name: str) -> int:
    """Return the index of an output. `x` may stand for `x'`, which would need quoting in a shell."""
    names = schema.output_names
    if name not in names and f"{name}'".lower() in map(str.lower, names):
        name = f"{name}'"
    return _index_of(name, names, "an output")


def _index_of(name: str, names: list[str], role: str) -> int:
    """Return the index of a name, ignoring case where that is unambiguous."""
    if name in names:
        return names.index(name)
    matches = [index for index, candidate in enumerate(names) if candidate.lower() == name.lower()]
    if len(matches) != 1:
        raise InputError(
            f"{short_repr(name)} is not {role}.{did_you_mean(name, names)} Choose from: {', '.join(names)}."
        )
    return matches[0]
