"""A causal graph and a world model as files, in a run folder or in one of their own."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.causal.graph import EdgeEvidence, edge_list, edges_to_graph
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema
from whyrl.core.state import State, capture, restore
from whyrl.runs.files import atomic_write, reading, write_json
from whyrl.runs.tensor_files import read_arrays, write_arrays
from whyrl.viz.causal_graph import draw_graph

if TYPE_CHECKING:
    from whyrl.causal.world_model.ensemble import WorldModel


class CausalFiles:
    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.graph, self.drawing = folder / f"{prefix}causal-graph.json", folder / f"{prefix}causal-graph.png"
        self.edges, self.model_report = (
            folder / f"{prefix}causal-edges.json",
            folder / f"{prefix}world-model.json",
        )
        self.model = folder / f"{prefix}world-model.safetensors"

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.graph, self.drawing, self.edges, self.model, self.model_report

    def write_graph(
        self, schema: Schema, evidence: EdgeEvidence, edges: np.ndarray, metadata: dict[str, Any]
    ) -> None:
        write_json(
            self.edges, metadata | {"variables": schema.as_data(), "edges": edge_list(schema, evidence)}
        )
        write_json(self.graph, edges_to_graph(schema, edges))

    def draw(self, schema: Schema, evidence: EdgeEvidence, *, title: str) -> None:
        with atomic_write(self.drawing) as temporary:
            draw_graph(
                temporary,
                title=title,
                inputs=schema.input_names,
                outputs=schema.output_names,
                num_states=len(schema.state),
                strength=evidence.strength,
                present=evidence.present,
                undecided=evidence.possible & ~evidence.present,
            )

    def write_model(
        self,
        model: "WorldModel",
        *,
        extra_arrays: State | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """`beside` and `about` are more arrays and more of the header."""
        settings = model.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        header = {"variables": model.schema.as_data(), "settings": settings, **(metadata or {})}
        write_arrays(self.model, capture(model) | (extra_arrays or {}), header)

    def read_model(self) -> "WorldModel":
        from whyrl.causal.world_model.ensemble import WorldModel

        arrays, header = read_arrays(self.model)
        with reading(self.model):
            settings = CausalSettings.model_validate(header["settings"])
            model = WorldModel(Schema.from_data(header["variables"]), settings, np.random.default_rng(0))
            extras = ("provenance/", "masks/", "forecaster/")  # which `explain` adds, and reads itself
            restore(model, {name: array for name, array in arrays.items() if not name.startswith(extras)})
        return model
