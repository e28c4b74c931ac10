"""How a graph is found and a world model built, for `whyrl discover` and causal-ppo alike."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.config.files import read_config
from whyrl.config.settings import Float, Int, split_commas

_USUAL_THRESHOLDS = {"masked": 0.0025, "fcit": 0.05}
_FAINT_THRESHOLD = 0.00025


class CausalSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    names: tuple[str, ...] = Field(default=(), description="Your names for the entries of the observation.")
    declarations: bool = Field(default=True, description="Use the variables that the environment declares.")
    discovery_test: Literal["masked", "fcit"] = Field(
        default="masked", description="One predictor with hidden inputs, or regression trees (extra fcit)."
    )
    edge_threshold: Annotated[Float, Field(gt=0, le=10)] | None = Field(
        default=None,
        description="An edge's least strength (0.0025, or 0.00025 if faint); fcit's largest p-value (0.05).",
    )
    faint_edges: bool = Field(default=False, description="Look for faint edges too, in what a refit leaves.")
    force: tuple[str, ...] = Field(default=(), description="Edges that are there, as PARENT:CHILD.")
    forbid: tuple[str, ...] = Field(default=(), description="Edges that are not; * is every variable.")
    graph: dict[str, tuple[str, ...]] | None = Field(
        default=None, description="Each output's parents, or a causal-graph.json, in place of discovery."
    )

    world_model: Literal["attention", "dense", "mlp", "recur"] = Field(
        default="attention",
        description="Attention over the graph, or over every input (dense); one MLP; a GRU over the graph.",
    )
    ensemble_size: Int = Field(default=5, ge=1, le=64, description="Members of the world model.")
    model_hidden: tuple[Annotated[Int, Field(ge=2, le=4096)], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=8,
        description="Widths of each output's network (32, 32), or of the one mlp (256, 256).",
    )
    model_batch_size: Int = Field(default=256, ge=1, le=2**16, description="Of each member.")
    model_learning_rate: Float = Field(default=1e-2, gt=0, le=1, description="It falls to 0 over each fit.")

    @field_validator("names", "force", "forbid", "model_hidden", mode="before")
    @classmethod
    def _read_list(cls, value: Any) -> Any:
        return split_commas(value)

    @field_validator("graph", mode="before")
    @classmethod
    def _read_graph(cls, value: Any) -> Any:
        """A run keeps the graph itself, so that it does not need the file again."""
        return read_config(Path(value)) if isinstance(value, str | Path) else value

    @property
    def threshold(self) -> float:
        is_fine = self.faint_edges and self.discovery_test == "masked"
        return self.edge_threshold or (
            _FAINT_THRESHOLD if is_fine else _USUAL_THRESHOLDS[self.discovery_test]
        )

    @property
    def discovers(self) -> bool:
        return self.graph is None and self.world_model in ("attention", "recur")
