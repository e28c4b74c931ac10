"""Causal discovery: finding the inputs that each output depends on, given all the other inputs."""

from collections.abc import Sequence

import numpy as np

from whyrl.causal.discovery.ci_tests.fcit import fcit_test
from whyrl.causal.discovery.ci_tests.masked import masked_test
from whyrl.causal.discovery.ci_tests.residual import residual_test
from whyrl.causal.graph import EdgeEvidence, graph_to_edges, parse_edges
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.errors import InputError

_MIN_ROWS = 300
_MIN_ROWS_PER_INPUT = 30
_COLLINEAR_CORRELATION = 0.99999


class Discoverer:
    """Runs the chosen conditional independence test, within the edges that the user forces or forbids."""

    def __init__(self, schema: Schema, settings: CausalSettings) -> None:
        self._schema, self._settings = schema, settings
        self._forced = parse_edges(schema, settings.force)
        self._forbidden = parse_edges(schema, settings.forbid)
        conflicts = np.argwhere(self._forced & self._forbidden)
        if len(conflicts):
            child, parent = conflicts[0]
            edge = f"{schema.inputs[parent].name}:{schema.outputs[child].name}"
            raise InputError(f"The edge {edge} is both forced and forbidden.")
        if settings.graph is not None and settings.world_model in ("dense", "mlp"):
            raise InputError(f"world_model={settings.world_model} takes no graph.")
        if settings.world_model == "mlp" and self._forbidden.any():
            raise InputError("world_model=mlp has no graph, so it cannot forbid an edge.")
        self._user_edges = None if settings.graph is None else graph_to_edges(schema, settings.graph)

    @property
    def min_rows(self) -> int:
        """The fewest transitions that discovery runs on."""
        return min_rows(len(self._schema.inputs))

    def prior_evidence(self) -> EdgeEvidence:
        """Return the user's graph, or else the full graph. Its edges are undecided if discovery will run."""
        edges = np.ones(self._forced.shape, bool) if self._user_edges is None else self._user_edges
        verdict = None if self._settings.discovers else True
        return self._apply_constraints(EdgeEvidence.empty(edges.shape).with_verdict(edges, verdict))

    def discover(self, data: Transitions, rng: np.random.Generator) -> EdgeEvidence:
        """Return the evidence for each edge, or `prior_evidence()` if there are too few transitions."""
        schema, settings, threshold = self._schema, self._settings, self._settings.threshold
        if not settings.discovers or len(data.block) < self.min_rows:
            return self.prior_evidence()
        constant_inputs, constant_outputs = is_constant(data.inputs), is_constant(data.outputs)[:, None]
        excluded = self._forbidden | constant_inputs | constant_outputs
        if settings.discovery_test == "fcit":
            evidence = fcit_test(schema, data, excluded=excluded, threshold=threshold, rng=rng)
        else:
            evidence = masked_test(schema, data, excluded=excluded, threshold=threshold, rng=rng)
            if settings.faint_edges:
                evidence = residual_test(
                    schema, data, evidence, excluded=excluded, threshold=threshold, rng=rng
                )
        # The effect of a constant input is unknown, except on an output that is constant too.
        return self._apply_constraints(evidence.with_verdict(constant_inputs & ~constant_outputs, None))

    def discover_in_log(
        self, data: Transitions, has_next: np.ndarray, rng: np.random.Generator
    ) -> EdgeEvidence:
        """Return what `discover` does, where only the rows that `has_next` show their next state."""
        if has_next.all():
            return self.discover(data, rng)
        is_state = np.arange(data.outputs.shape[1]) < len(self._schema.state)
        of_state, of_outcomes = (  # A constant output is skipped.
            self.discover(part._replace(outputs=np.where(is_tested, part.outputs, part.outputs[0])), rng)
            for part, is_tested in ((data.select(has_next), is_state), (data, ~is_state))
        )
        return EdgeEvidence(
            *(np.where(is_state[:, None], *pair) for pair in zip(of_state, of_outcomes, strict=True))
        )

    def without_absent(self, evidence: EdgeEvidence, inputs: np.ndarray) -> EdgeEvidence:
        """Return the evidence with the absent edges of the masked `inputs` undecided, unless forbidden."""
        if not self._settings.discovers:
            return evidence
        return self._apply_constraints(evidence.with_verdict(inputs & ~evidence.present, None))

    def _apply_constraints(self, evidence: EdgeEvidence) -> EdgeEvidence:
        return evidence.with_verdict(self._forced, True).with_verdict(self._forbidden, False)


def min_rows(num_inputs: int) -> int:
    """Return the fewest transitions that discovery runs on."""
    return max(_MIN_ROWS, _MIN_ROWS_PER_INPUT * num_inputs)


def check_enough_steps(steps: int, schema: Schema, settings: CausalSettings, *, stages: int = 1) -> None:
    """Raise InputError unless each of `stages` parts of the steps is enough for discovery."""
    needed = Discoverer(schema, settings).min_rows
    if steps < needed * stages:
        per_stage = f" for each of {stages} stages" if stages > 1 else ""
        raise InputError(
            f"{steps:,} steps are too few to find the causal graph of {len(schema.inputs)} inputs. "
            f"It takes at least {needed:,}{per_stage}, and a few thousand to be reliable."
        )


def is_constant(values: np.ndarray) -> np.ndarray:
    """Return [columns] bool: which columns of `values` [rows, columns] never change."""
    return np.ptp(values, axis=0) == 0


def data_cautions(
    schema: Schema, data: Transitions, evidence: EdgeEvidence, *, unidentified: Sequence[int] = ()
) -> list[str]:
    """Return a sentence for each limit of the data: constants, collinearity, undecided edges.

    The `unidentified` inputs have cautions of their own.
    """
    cautions = []
    constant_inputs = is_constant(data.inputs)
    constant_outcomes = is_constant(data.outputs)[len(schema.state) :]
    for variables, constant, unknown in (
        (schema.inputs, constant_inputs, "effects"),
        (schema.outcomes, constant_outcomes, "causes"),
    ):
        if names := ", ".join(variables[index].name for index in np.flatnonzero(constant)):
            cautions.append(f"Constant in this data, so nothing is known of their {unknown}: {names}.")

    is_tested = ~constant_inputs & ~np.isin(np.arange(len(constant_inputs)), unidentified)
    varying = np.flatnonzero(is_tested)
    if len(varying) > 1:
        correlation = np.abs(np.corrcoef(data.inputs[:, varying].T))
        for first, second in varying[np.argwhere(np.triu(correlation, 1) > _COLLINEAR_CORRELATION)]:
            cautions.append(
                f"{schema.inputs[first].name} and {schema.inputs[second].name} always move together, "
                "so an edge from one may belong to the other."
            )

    undecided = evidence.possible & ~evidence.present & is_tested
    if count := np.count_nonzero(undecided):
        cautions.append(
            f"{count} of the {undecided.size} edges {'is' if count == 1 else 'are'} undecided, and left out "
            "of the graph. More steps may settle that."
        )
    return cautions
