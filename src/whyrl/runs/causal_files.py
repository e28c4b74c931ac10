"""A causal graph and a world model as files, in a run folder or in one of their own."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.causal.graph import Evidence, edge_list, graph_of
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema
from whyrl.core.state import State, capture, restore
from whyrl.pages.graph_drawing import draw_graph
from whyrl.runs.files import read_arrays, reading, replacing, write_arrays, write_json

if TYPE_CHECKING:
    from whyrl.causal.world_model import WorldModel


class CausalFiles:
    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.graph, self.drawing = folder / f"{prefix}causal-graph.json", folder / f"{prefix}causal-graph.png"
        self.edges, self.appraisal = (
            folder / f"{prefix}causal-edges.json",
            folder / f"{prefix}world-model.json",
        )
        self.model = folder / f"{prefix}world-model.safetensors"

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.graph, self.drawing, self.edges, self.model, self.appraisal

    def write_graph(
        self, schema: Schema, evidence: Evidence, edges: np.ndarray, about: dict[str, Any]
    ) -> None:
        write_json(self.edges, about | {"variables": schema.as_data(), "edges": edge_list(schema, evidence)})
        write_json(self.graph, graph_of(schema, edges))

    def draw(self, schema: Schema, evidence: Evidence, *, title: str) -> None:
        with replacing(self.drawing) as temporary:
            draw_graph(
                temporary,
                title=title,
                inputs=schema.input_names,
                outputs=schema.output_names,
                states=len(schema.state),
                strength=evidence.strength,
                present=evidence.present,
                undecided=evidence.possible & ~evidence.present,
            )

    def write_model(
        self, model: "WorldModel", *, beside: State | None = None, about: dict[str, Any] | None = None
    ) -> None:
        """`beside` and `about` are more arrays and more of the header."""
        settings = model.settings.model_dump(mode="json", include=set(CausalSettings.model_fields))
        header = {"variables": model.schema.as_data(), "settings": settings, **(about or {})}
        write_arrays(self.model, capture(model) | (beside or {}), header)

    def read_model(self) -> "WorldModel":
        from whyrl.causal.world_model import WorldModel

        arrays, header = read_arrays(self.model)
        with reading(self.model):
            settings = CausalSettings.model_validate(header["settings"])
            model = WorldModel(Schema.from_data(header["variables"]), settings, np.random.default_rng(0))
            restore(model, arrays)
        return model
