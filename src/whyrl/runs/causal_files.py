"""The files of a causal graph and a world model, which `train`, `discover` and `explain` all write."""

from collections.abc import Collection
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
    """The paths of these files in `folder`, each name starting with `prefix`, and how to write them."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.graph = folder / f"{prefix}causal-graph.json"
        self.drawing = folder / f"{prefix}causal-graph.png"
        self.edges = folder / f"{prefix}causal-edges.json"
        self.model = folder / f"{prefix}world-model.safetensors"
        self.model_report = folder / f"{prefix}world-model.json"

    @property
    def paths(self) -> tuple[Path, ...]:
        """The paths of all five files."""
        return self.graph, self.drawing, self.edges, self.model, self.model_report

    def write_graph(
        self, schema: Schema, evidence: EdgeEvidence, edges: np.ndarray, metadata: dict[str, Any]
    ) -> None:
        """Write the graph that has these `edges`, and the evidence for each edge with `metadata`."""
        write_json(
            self.edges, metadata | {"variables": schema.to_dict(), "edges": edge_list(schema, evidence)}
        )
        write_json(self.graph, edges_to_graph(schema, edges))

    def draw(self, schema: Schema, evidence: EdgeEvidence, *, title: str) -> None:
        """Draw the graph as a PNG, with the undecided edges marked."""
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
        """Write a world model. The caller may add arrays, under prefixes of its own, and header entries."""
        settings = model.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        header = {"variables": model.schema.to_dict(), "settings": settings, **(metadata or {})}
        write_arrays(self.model, capture(model) | (extra_arrays or {}), header)

    def read_model(self, *, extra_parts: Collection[str] = ()) -> "WorldModel":
        """Load the world model. `extra_parts` are the prefixes of the arrays that the caller reads itself."""
        from whyrl.causal.world_model.ensemble import WorldModel

        arrays, header = read_arrays(self.model)
        with reading(self.model):
            settings = CausalSettings.model_validate(header["settings"])
            model = WorldModel(Schema.from_dict(header["variables"]), settings, np.random.default_rng(0))
            prefixes = tuple(f"{part}/" for part in extra_parts)
            restore(model, {name: array for name, array in arrays.items() if not name.startswith(prefixes)})
        return model
