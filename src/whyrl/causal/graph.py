"""A graph as a matrix [outputs, inputs] of edges, and as the names that people and files use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from whyrl.causal.transitions import Schema
from whyrl.core.errors import InputError, did_you_mean, short_repr

Graph = dict[str, list[str]]
"""Each output's parents, sorted."""


class EdgeEvidence(NamedTuple):
    """Each is [outputs, inputs]."""

    strength: np.ndarray  # what an input tells of an output beyond all the others, in nats a step
    stability: np.ndarray  # the chance that its strength passes the threshold on other data of this size
    present: np.ndarray  # bool
    possible: np.ndarray  # bool: present or undecided. A missing edge harms a model more than an idle one.

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "EdgeEvidence":
        return EdgeEvidence(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool))

    def with_verdict(self, edges: np.ndarray, verdict: bool | None) -> "EdgeEvidence":
        """None is undecided."""
        return EdgeEvidence(
            self.strength,
            np.where(edges, 0.5 if verdict is None else verdict, self.stability),
            np.where(edges, verdict is True, self.present),
            np.where(edges, verdict is not False, self.possible),
        )


def edges_to_graph(schema: Schema, edges: np.ndarray) -> Graph:
    names = np.array(schema.input_names, object)
    return {output: sorted(names[row]) for output, row in zip(schema.output_names, edges, strict=True)}


def graph_to_edges(schema: Schema, graph: Mapping[str, Sequence[str]]) -> np.ndarray:
    """An output that is left out has no parents."""
    edges = np.zeros((len(schema.outputs), len(schema.inputs)), bool)
    for output, parents in graph.items():
        row = _output_named(schema, output)
        for parent in parents:
            edges[row, _place(parent, schema.input_names, "an input")] = True
    return edges


def parse_edges(schema: Schema, written: Sequence[str]) -> np.ndarray:
    """Each is PARENT:CHILD or PARENT->CHILD, where * is every variable."""
    edges = np.zeros((len(schema.outputs), len(schema.inputs)), bool)
    for text in written:
        ends = [end.strip() for end in re.split("->" if "->" in text else ":", text)]
        if len(ends) != 2:
            raise InputError(f"Write the edge {short_repr(text)} as PARENT:CHILD.")
        parent = slice(None) if ends[0] == "*" else _place(ends[0], schema.input_names, "an input")
        edges[slice(None) if ends[1] == "*" else _output_named(schema, ends[1]), parent] = True
    return edges


def edge_list(schema: Schema, evidence: EdgeEvidence) -> list[dict[str, Any]]:
    """Every candidate edge."""
    verdicts = np.where(evidence.present, "present", np.where(evidence.possible, "undecided", "absent"))
    return [
        {
            "parent": schema.inputs[column].name,
            "child": schema.outputs[row].name,
            "strength": round(float(evidence.strength[row, column]), 5),
            "stability": round(float(evidence.stability[row, column]), 3),
            "verdict": str(verdicts[row, column]),
        }
        for row, column in np.ndindex(verdicts.shape)
    ]


def _output_named(schema: Schema, name: str) -> int:
    """A state's name stands for its next value too, which spares quoting in a shell."""
    names = schema.output_names
    is_state = name not in names and f"{name}'".lower() in map(str.lower, names)
    return _place(name + "'" * is_state, names, "an output")


def _place(name: str, names: list[str], what: str) -> int:
    alike = [place for place, known in enumerate(names) if known.lower() == name.lower()]
    if name not in names and len(alike) != 1:
        raise InputError(
            f"{short_repr(name)} is not {what}.{did_you_mean(name, names)} Choose from: {', '.join(names)}."
        )
    return names.index(name) if name in names else alike[0]
