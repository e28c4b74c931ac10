"""`whyrl.discover`: what causes what in an environment or a log, and on request a world model of it."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from whyrl.analysis.discovery.datasets import collect_dataset, read_dataset
from whyrl.analysis.discovery.settings import DiscoverySettings
from whyrl.causal.discovery.discoverer import Discoverer, data_cautions
from whyrl.causal.graph import EdgeEvidence, Graph, edge_list, edges_to_graph
from whyrl.causal.threads import fitting_threads
from whyrl.causal.transitions import Schema, Transitions
from whyrl.causal.world_model.diagnostics import report_on_model
from whyrl.causal.world_model.ensemble import WorldModel, fit_world_model
from whyrl.config.files import merge
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.envs import aimtest
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import require_writable, write_json
from whyrl.runs.folder import unused_name
from whyrl.viz.progress import ProgressDisplay


@dataclass(frozen=True)
class Discovery:
    """`graph` gives each output's parents, with a next state written `name'`.

    `edges` has every candidate's `parent`, `child`, `strength`, `stability` and `verdict`, and `cautions` say
    what the data could not show. `model` is what world-model.json holds, if a model was fitted.
    """

    path: Path
    steps: int
    graph: Graph
    edges: list[dict[str, Any]]
    cautions: list[str]
    seconds: float
    model: dict[str, Any] | None


def discover(
    env: str | Callable[..., Any] | None = None,
    *,
    data: Any = None,
    steps: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Discovery:
    """Finds the causal graph of `env`, or of the transitions in `data`: a CSV or NPZ file, or a DataFrame.

    It writes to the folder `out` (by default runs/<name>), which must not hold a graph already.
    `whyrl list discover` shows the `settings`.
    """
    arguments = {"steps": steps, "seed": seed, "env_args": env_args and dict(env_args)}
    given = merge(settings or {}, {key: value for key, value in arguments.items() if value is not None})
    chosen = validate_fields(DiscoverySettings, given, owner="discover")
    require_writable(Path("runs" if out is None else out), is_folder=True)
    if out is not None:
        _require_vacant(Path(out))
    with contextlib.closing(ProgressDisplay.on(progress)) as display:
        if data is None:
            source, schema, transitions = collect_dataset(env, chosen, allow_import=allow_import)
        else:
            source, schema, transitions = read_dataset(data, env, chosen, allow_import=allow_import)
        display.print(f"Discovering on {len(transitions.block):,} steps of {source}")
        for part in ("state", "action", "outcomes"):
            if variables := getattr(schema, part):
                display.print(f"      {part}: {', '.join(variable.name for variable in variables)}")
        known = source == "aimtest" and schema.output_names == list(aimtest.TRUE_GRAPH)
        with fitting_threads(schema, chosen.threads):
            evidence, seconds, model, report = _study(schema, transitions, chosen, display, known=known)

    folder = Path(out) if out is not None else Path("runs", unused_name("discover", Path(source).stem))
    files, rows = CausalFiles(folder), len(transitions.block)
    said = data_cautions(schema, transitions, evidence)
    about = {"steps": rows, "seed": chosen.seed, "test": chosen.discovery_test, "threshold": chosen.threshold}
    if model and report:
        files.write_model(model)
        write_json(files.model_report, report)
    files.draw(schema, evidence, title=f"What causes what in {source}, from {rows:,} steps")
    files.write_graph(schema, evidence, evidence.present, about | {"cautions": said})
    graph, edges = edges_to_graph(schema, evidence.present), edge_list(schema, evidence)
    return Discovery(folder, rows, graph, edges, said, seconds, report)


def _require_vacant(folder: Path) -> None:
    for taken in filter(Path.exists, CausalFiles(folder).paths):
        raise InputError(f"This would overwrite {taken}. Choose another --out.")


def _study(
    schema: Schema,
    transitions: Transitions,
    settings: DiscoverySettings,
    display: ProgressDisplay,
    *,
    known: bool,
) -> tuple[EdgeEvidence, float, WorldModel | None, dict[str, Any] | None]:
    """The last stage's evidence, its seconds, its model and the report on all."""
    rng, stages = np.random.default_rng(derive_seed(settings.seed, "discovery")), []
    held_out = transitions.split(settings.held_out)[1]
    fits = settings.fit or settings.stages > 1
    if fits and not 0 < len(held_out.block) < len(transitions.block):
        raise InputError(f"held_out={settings.held_out} leaves no steps to learn from, or none to judge on.")
    for stage in range(1, settings.stages + 1):
        part, start = (
            transitions.select(slice(len(transitions.block) * stage // settings.stages)),
            time.perf_counter(),
        )
        evidence = Discoverer(schema, settings).discover(part, rng)
        seconds = time.perf_counter() - start
        if not fits:
            return evidence, seconds, None, None
        display.print(f"      fitting a world model to {len(part.block):,} steps")
        learned = part.split(settings.held_out)[0]
        model = fit_world_model(schema, settings, learned, evidence, rng, updates=settings.model_updates)
        report = report_on_model(model, learned, held_out, salience=settings.salience)
        summary = {"steps": len(part.block), "log_likelihood": report["log_likelihood"]}
        if known:
            summary |= aimtest.accuracies(
                edges_to_graph(schema, evidence.present), report["action_influence_model"]
            )
        stages.append(summary)
    return evidence, seconds, model, report | {"stages": stages}
