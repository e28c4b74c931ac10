"""Which inputs each output depends on, given all the others, within what the user has laid down."""

import numpy as np

from whyrl.causal.discovery.ci_tests.fcit import fcit_test, import_tree_regressor
from whyrl.causal.discovery.ci_tests.masked import masked_test
from whyrl.causal.discovery.ci_tests.residual import residual_test
from whyrl.causal.graph import EdgeEvidence, graph_to_edges, parse_edges
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.errors import InputError

_LEAST_ROWS, _ROWS_FOR_AN_INPUT = 300, 30
_ALIKE = 0.99999


class Discoverer:
    def __init__(self, schema: Schema, settings: CausalSettings) -> None:
        self._schema, self._settings = schema, settings
        self._forced, self._forbidden = (
            parse_edges(schema, edges) for edges in (settings.force, settings.forbid)
        )
        for row, column in np.argwhere(self._forced & self._forbidden):
            edge = f"{schema.inputs[column].name}:{schema.outputs[row].name}"
            raise InputError(f"The edge {edge} is both forced and forbidden.")
        if settings.graph is not None and settings.world_model in ("dense", "mlp"):
            raise InputError(f"world_model={settings.world_model} takes no graph.")
        if settings.world_model == "mlp" and self._forbidden.any():
            raise InputError("world_model=mlp has no graph, so it cannot forbid an edge.")
        self._given = None if settings.graph is None else graph_to_edges(schema, settings.graph)
        if settings.discovers and settings.discovery_test == "fcit":
            import_tree_regressor()

    @property
    def min_rows(self) -> int:
        return max(_LEAST_ROWS, _ROWS_FOR_AN_INPUT * len(self._schema.inputs))

    def prior_evidence(self) -> EdgeEvidence:
        """The given graph, or every edge: as taken for granted, or as undecided until there is data."""
        edges = np.ones(self._forced.shape, bool) if self._given is None else self._given
        found = EdgeEvidence.empty(edges.shape).with_verdict(
            edges, None if self._settings.discovers else True
        )
        return self._laid_down(found)

    def discover(self, data: Transitions, rng: np.random.Generator) -> EdgeEvidence:
        settings = self._settings
        if not settings.discovers or len(data.block) < self.min_rows:
            return self.prior_evidence()
        barred = self._forbidden | is_constant(data.inputs) | is_constant(data.outputs)[:, None]
        if settings.discovery_test == "fcit":
            found = fcit_test(self._schema, data, barred=barred, threshold=settings.threshold, rng=rng)
        else:
            found = masked_test(self._schema, data, barred=barred, threshold=settings.threshold, rng=rng)
            if settings.faint_edges:
                found = residual_test(
                    self._schema, data, found, barred=barred, threshold=settings.threshold, rng=rng
                )
        # Nothing can be told of an input that never moved, except for an output that never did either.
        untold = is_constant(data.inputs) & ~is_constant(data.outputs)[:, None]
        return self._laid_down(found.with_verdict(untold, None))

    def _laid_down(self, found: EdgeEvidence) -> EdgeEvidence:
        return found.with_verdict(self._forced, True).with_verdict(self._forbidden, False)


def is_constant(values: np.ndarray) -> np.ndarray:
    return np.ptp(values, axis=0) == 0


def data_cautions(schema: Schema, data: Transitions, evidence: EdgeEvidence) -> list[str]:
    """What this data cannot show."""
    still, states = is_constant(data.inputs), len(schema.state)
    said = []
    if names := [variable.name for variable, flat in zip(schema.inputs, still, strict=True) if flat]:
        said.append(f"Constant in this data, so nothing can be told of their effects: {', '.join(names)}.")
    outcomes = zip(schema.outcomes, is_constant(data.outputs)[states:], strict=True)
    if names := [variable.name for variable, flat in outcomes if flat]:
        said.append(f"Constant in this data, so nothing can be told of their causes: {', '.join(names)}.")
    moving = np.flatnonzero(~still)
    likeness = (
        np.abs(np.atleast_2d(np.corrcoef(data.inputs[:, moving].T))) if len(moving) else np.zeros((0, 0))
    )
    for one, other in moving[np.argwhere(np.triu(likeness, 1) > _ALIKE)]:
        names = [schema.inputs[one].name, schema.inputs[other].name]
        said.append(f"{' and '.join(names)} always move together, so an edge from one may be the other's.")
    undecided = evidence.possible & ~evidence.present & ~still
    if count := np.count_nonzero(undecided):
        said.append(
            f"{count} of the {undecided.size} edges {'is' if count == 1 else 'are'} undecided, and left out "
            "of the graph. More steps may settle that."
        )
    return said
