"""`whyrl.discover`: find the causal graph of an environment or a log, and optionally fit a world model."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from whyrl.analysis.discovery.datasets import Dataset, collect_dataset
from whyrl.analysis.discovery.settings import DiscoverySettings
from whyrl.catalog.variables import discovery_accuracies
from whyrl.causal.discovery.discoverer import Discoverer, data_cautions
from whyrl.causal.graph import Edge, EdgeEvidence, Graph, edge_list, edges_to_graph
from whyrl.causal.threads import fitting_threads
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.diagnostics import ModelReport, report_on_model
from whyrl.causal.world_model.ensemble import WorldModel, fit_world_model
from whyrl.config import user_code
from whyrl.config.files import merge
from whyrl.config.log_settings import LogSettings
from whyrl.config.validation import validate_fields
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.runs.causal_files import CausalFiles
from whyrl.runs.files import require_writable, write_json
from whyrl.runs.folder import unused_name
from whyrl.viz.progress import ProgressDisplay


@dataclass(frozen=True)
class Discovery:
    """The result of `whyrl.discover`.

    Attributes:
        path: The folder that the results were written to.
        steps: The number of transitions that were used.
        graph: The parents of each output. The next value of a state `x` is written `x'`.
        edges: Every candidate edge, as a dict of `parent`, `child`, `strength`, `stability` and `verdict`.
        cautions: Sentences on what the data could not show.
        seconds: The time that finding the graph took.
        model: The contents of world-model.json, if a world model was fitted.
    """

    path: Path
    steps: int
    graph: Graph
    edges: list[Edge]
    cautions: list[str]
    seconds: float
    model: ModelReport | None

    def describe_parents(self, child: str) -> str:
        """Return a variable's parents, strongest first, and then the undecided ones with a question mark."""
        edges = [edge for edge in self.edges if edge["child"] == child]
        present, undecided = [], []
        for edge in sorted(edges, key=lambda edge: -edge["strength"]):
            parent, strength = edge["parent"], edge["strength"]
            if edge["verdict"] == "present":
                present.append(f"{parent} ({strength:.2g})" if strength > 0 else parent)
            elif edge["verdict"] == "undecided":
                undecided.append(f"{parent}?")
        return ", ".join(present + undecided) or "nothing"


class _Findings(NamedTuple):
    """The results of the last stage."""

    evidence: EdgeEvidence
    seconds: float  # that discovery took
    model: WorldModel | None = None
    report: ModelReport | None = None


@user_code.temporary_import_paths()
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
    """Find the causal graph of an environment, or of logged transitions.

    Args:
        env: The environment's name, or a function that makes it.
        data: A log to use in place of collecting steps: a file, a folder or a DataFrame.
        steps: How many steps to collect, or how many of the logged ones to use.
        seed: The seed of every random stream.
        out: The folder to write to, by default a new one under runs/. It must not hold a graph already.
        env_args: Arguments of the environment's constructor.
        settings: Other settings, which `whyrl list discover` shows.
        allow_import: Import the code that the run in the `agent` setting names.
        progress: Whether to print progress, or a stream to print it to.
    """
    arguments = {"steps": steps, "seed": seed, "env_args": env_args and dict(env_args)}
    overrides = merge(settings or {}, {key: value for key, value in arguments.items() if value is not None})
    config = validate_fields(DiscoverySettings, overrides, owner="discover")
    require_writable(Path("runs" if out is None else out), is_folder=True)
    if out is not None:
        _check_no_earlier_results(Path(out))
    with contextlib.closing(ProgressDisplay.on(progress)) as display:
        if data is None:
            if unused := sorted(config.model_fields_set & set(LogSettings.model_fields)):
                raise InputError(f"{unused[0]} describes a log, so it needs --data.")
            dataset = collect_dataset(env, config, allow_import=allow_import)
        else:
            from whyrl.analysis.discovery.logged import read_dataset  # pandas is slow to import

            dataset = read_dataset(data, env, config, allow_import=allow_import)
        source, schema, transitions = dataset[:3]
        num_steps = len(transitions.block)
        display.print(f"Discovering on {num_steps:,} steps of {source}")
        for role, variables in (
            ("state", schema.state),
            ("action", schema.action),
            ("outcomes", schema.outcomes),
            ("delayed", schema.lagged),
        ):
            if variables:
                display.print(f"      {role}: {', '.join(variable.name for variable in variables)}")
        for line in dataset.summary:
            display.print(f"      {line}")
        with fitting_threads(schema, config.threads):
            evidence, seconds, model, report = _run_stages(dataset, config, display)

    folder = Path(out) if out is not None else Path("runs", unused_name("discover", Path(source).stem))
    files, cautions = CausalFiles(folder), list(dataset.cautions)
    cautions += data_cautions(schema, transitions, evidence, unidentified=dataset.unidentified)
    if model and report:
        files.write_model(model)
        write_json(files.model_report, dict(report))
    files.draw(schema, evidence, title=f"What causes what in {source}, from {num_steps:,} steps")
    metadata = {
        "steps": num_steps,
        "seed": config.seed,
        "test": config.discovery_test,
        "threshold": config.threshold,
        "cautions": cautions,
    }
    files.write_graph(schema, evidence, evidence.present, metadata)
    graph, edges = edges_to_graph(schema, evidence.present), edge_list(schema, evidence)
    return Discovery(folder, num_steps, graph, edges, cautions, seconds, report)


def _check_no_earlier_results(folder: Path) -> None:
    for path in CausalFiles(folder).paths:
        if path.exists():
            raise InputError(f"This would overwrite {path}. Choose another --out.")


def _find_edges(
    dataset: Dataset, data: Transitions, discoverer: Discoverer, rng: np.random.Generator
) -> EdgeEvidence:
    """Return the evidence from `data`, which is the start of the dataset."""
    # Discovery leaves a constant input undecided, and skips a constant output.
    is_unidentified = np.isin(np.arange(data.inputs.shape[1]), dataset.unidentified)
    data = data._replace(inputs=np.where(is_unidentified, data.inputs[0], data.inputs))
    if dataset.has_next is None:
        return discoverer.discover(data, rng)
    evidence = discoverer.discover_in_log(data, dataset.has_next[: len(data.block)], rng)
    return discoverer.without_absent(
        evidence, np.isin(np.arange(data.inputs.shape[1]), dataset.seldom_changed)
    )


def _run_stages(dataset: Dataset, settings: DiscoverySettings, display: ProgressDisplay) -> _Findings:
    """Run discovery, and fit a world model if asked to, on each of `settings.stages` growing parts."""
    source, schema, transitions = dataset[:3]
    rng = np.random.default_rng(derive_seed(settings.seed, "discovery"))
    _, held_out = transitions.split(settings.held_out)
    fits_model = settings.fit or settings.stages > 1
    if fits_model and not 0 < len(held_out.block) < len(transitions.block):
        raise InputError(f"held_out={settings.held_out} leaves no steps to train on, or none to test on.")
    summaries = []
    for stage in range(1, settings.stages + 1):
        data = transitions.select(slice(len(transitions.block) * stage // settings.stages))
        start = time.perf_counter()
        evidence = _find_edges(dataset, data, Discoverer(schema, settings), rng)
        seconds = time.perf_counter() - start
        if not fits_model:
            return _Findings(evidence, seconds)
        display.print(f"      fitting a world model to {len(data.block):,} steps")
        train_data, _ = data.split(settings.held_out)
        model = fit_world_model(schema, settings, train_data, evidence, rng, updates=settings.model_updates)
        report = report_on_model(model, train_data, held_out, salience=settings.salience)
        summary = {"steps": len(data.block), "log_likelihood": report["log_likelihood"]}
        graph = edges_to_graph(schema, evidence.present)
        summaries.append(summary | discovery_accuracies(source, graph, report["action_influence_model"]))
    report["stages"] = summaries
    return _Findings(evidence, seconds, model, report)
