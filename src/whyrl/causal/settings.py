"""The settings of causal discovery and of the world model, shared by `whyrl discover` and causal-ppo."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.config.files import read_config
from whyrl.config.types import Float, Int, split_commas

_DEFAULT_THRESHOLDS = {"masked": 0.0025, "fcit": 0.05}
_FAINT_THRESHOLD = 0.00025


class CausalSettings(BaseModel):
    """How the variables are named, how the causal graph is found, and how the world model is built."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    names: tuple[str, ...] = Field(default=(), description="Your names for the entries of the observation.")
    declarations: bool = Field(default=True, description="Use the variables that the environment declares.")
    discovery_test: Literal["masked", "fcit"] = Field(
        default="masked",
        description="Conditional independence test: networks with masked inputs, or trees (fcit).",
    )
    edge_threshold: Annotated[Float, Field(gt=0, le=10)] | None = Field(
        default=None,
        description="Minimum edge strength in nats (0.0025; 0.00025 with faint_edges), or fcit's p (0.05).",
    )
    faint_edges: bool = Field(
        default=False, description="Also test the residuals of a refit, to find weak edges."
    )
    force: tuple[str, ...] = Field(
        default=(), description="Edges that must be in the graph, as PARENT:CHILD."
    )
    forbid: tuple[str, ...] = Field(
        default=(), description="Edges that must not be in it; * is every variable."
    )
    graph: dict[str, tuple[str, ...]] | None = Field(
        default=None, description="Each output's parents, or a causal-graph.json, in place of discovery."
    )

    world_model: Literal["attention", "dense", "mlp", "recur"] = Field(
        default="attention",
        description="Attention over the parents or over all inputs (dense), one mlp, or a GRU (recur).",
    )
    ensemble_size: Int = Field(default=5, ge=1, le=64, description="Networks in the world model's ensemble.")
    model_hidden: tuple[Annotated[Int, Field(ge=2, le=4096)], ...] | None = Field(
        default=None,
        min_length=1,
        max_length=8,
        description="Hidden widths of each output's network (32, 32), or of the single mlp (256, 256).",
    )
    model_batch_size: Int = Field(
        default=256, ge=1, le=2**16, description="Batch size of each ensemble member."
    )
    model_learning_rate: Float = Field(
        default=1e-2,
        gt=0,
        le=1,
        description="Peak learning rate of the world model; it decays to 0 over each fit.",
    )

    @field_validator("names", "force", "forbid", "model_hidden", mode="before")
    @classmethod
    def _split_causal_lists(cls, value: Any) -> Any:
        return split_commas(value)

    @field_validator("graph", mode="before")
    @classmethod
    def _read_graph(cls, value: Any) -> Any:
        """Replace a path by the graph in that file, so that a run does not need the file again."""
        return read_config(Path(value)) if isinstance(value, str | Path) else value

    @property
    def threshold(self) -> float:
        """The `edge_threshold` in force."""
        if self.edge_threshold:
            return self.edge_threshold
        if self.faint_edges and self.discovery_test == "masked":
            return _FAINT_THRESHOLD
        return _DEFAULT_THRESHOLDS[self.discovery_test]

    @property
    def discovers(self) -> bool:
        """Whether discovery runs: the model needs a graph, and the user has given none."""
        return self.graph is None and self.world_model in ("attention", "recur")
