"""Discovery and the world model against known answers, with the defaults and one thread.

python benchmarks/causal_discovery.py [TASK...]
"""

import tempfile
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from random_systems import RandomSystem
from results_file import record_each_seed

import whyrl
from whyrl.analysis.discovery.datasets import collect_dataset
from whyrl.analysis.discovery.settings import DiscoverySettings
from whyrl.causal.discovery.ci_tests.fcit import fcit_test
from whyrl.causal.discovery.discoverer import Discoverer, is_constant
from whyrl.causal.settings import CausalSettings
from whyrl.causal.world_model.ensemble import fit_world_model

CARTPOLE = {
    "position'": {"position", "velocity"},
    "velocity'": {"velocity", "angle", "angle_velocity", "action"},
    "angle'": {"angle", "angle_velocity"},
    "angle_velocity'": {"angle", "angle_velocity", "action"},
}
SAMPLED_EDGES, SHIFT_IN_STDS = 8, 6


def discover(env: str, steps: int, seed: int, **settings: Any) -> whyrl.Discovery:
    """Run `whyrl.discover` without keeping its files."""
    with tempfile.TemporaryDirectory() as out:
        return whyrl.discover(env, steps=steps, seed=seed, out=out, settings=settings, progress=False)


def aimtest(seed: int) -> dict[str, Any]:
    """Return the held-out errors of the world model that is fitted to AimTest."""
    found = discover("aimtest", 20_000, seed, fit=True)
    return found.model["stages"][0] | {"seconds": round(found.seconds, 1)}


def cartpole(seed: int) -> dict[str, Any]:
    """Return how many true and false edges are found in CartPole."""
    found = discover("cartpole", 10_000, seed)
    return {
        "found": sum(len(parents & set(found.graph[child])) for child, parents in CARTPOLE.items()),
        "false": sum(len(set(found.graph[child]) - parents) for child, parents in CARTPOLE.items()),
        "seconds": round(found.seconds, 1),
    }


def random_system(variables: int, seed: int, *, scaled: bool) -> dict[str, Any]:
    """Return how well the graph of a random system is recovered."""
    system, settings = RandomSystem(variables, seed, scaled=scaled), DiscoverySettings()
    data, true, start = system.simulate(20_000), system.edges, time.perf_counter()
    found = Discoverer(system.schema, settings).discover(data, np.random.default_rng(seed)).present
    seconds = time.perf_counter() - start
    missed, false, hits = (int(edges.sum()) for edges in (true & ~found, found & ~true, found & true))
    hits_between_variables = hits - int(found.trace())
    is_weak = system.true_strengths(data.inputs) < settings.threshold
    is_found = found[true & ~np.eye(variables, dtype=bool)]
    return {
        "f1": round(2 * hits / (2 * hits + missed + false), 3),
        "f1_without_own_edges": round(
            2 * hits_between_variables / (2 * hits_between_variables + missed + false), 3
        ),
        "true": int(true.sum()),
        "true_but_under_the_threshold": int(is_weak.sum()),
        "missed": missed,
        "missed_and_under_the_threshold": int((is_weak & ~is_found).sum()),
        "false": false,
        "seconds": round(seconds, 1),
    }


def speed(seed: int) -> dict[str, Any]:
    """Return the seconds that discovery and FCIT take on LunarLander.

    FCIT is timed on a random sample of the edges that both tests look at, and scaled up.
    """
    settings, rng = DiscoverySettings(steps=20_000, seed=seed), np.random.default_rng(seed)
    dataset = collect_dataset("lunarlander", settings, allow_import=False)
    schema, data = dataset.schema, dataset.transitions
    start = time.perf_counter()
    Discoverer(schema, settings).discover(data, rng)
    ours = time.perf_counter() - start
    tested = np.flatnonzero(~(is_constant(data.inputs) | is_constant(data.outputs)[:, None]))
    excluded = np.ones((len(schema.outputs), len(schema.inputs)), bool)
    excluded.flat[rng.choice(tested, SAMPLED_EDGES, replace=False)] = False
    import sklearn.tree  # noqa: F401 (so that its import is not timed)

    start = time.perf_counter()
    fcit_test(schema, data, excluded=excluded, threshold=0.05, rng=rng)
    theirs = (time.perf_counter() - start) * len(tested) / SAMPLED_EDGES
    figures = {"seconds": ours, "fcit_seconds": theirs, "ratio": theirs / ours}
    return {"edges": len(tested)} | {key: round(value, 1) for key, value in figures.items()}


def shift(seed: int) -> dict[str, Any]:
    """Return each world model's mean error before and after the non-parents of each output are shifted."""
    system = RandomSystem(10, seed, scaled=True)
    schema, data, true = system.schema, system.simulate(20_000), system.edges
    (training, held_out), figures = data.split(0.1), {}
    for kind in ("attention", "dense", "mlp"):
        settings, rng = CausalSettings(world_model=kind), np.random.default_rng(seed)
        evidence = Discoverer(schema, settings).discover(training, rng)
        model = fit_world_model(schema, settings, training, evidence, rng, updates=2000)
        figures[kind] = []
        for size in (0, SHIFT_IN_STDS):
            errors = []
            for output, parents in enumerate(true):
                inputs = held_out.inputs + size * data.inputs.std(0) * ~parents
                predicted = model.predict(inputs).mean.mean(0)[:, output]
                errors.append(np.sqrt(np.square(predicted - held_out.outputs[:, output]).mean()))
            figures[kind].append(round(float(np.mean(errors)), 4))
    return figures


TASKS = {
    "aimtest": (aimtest, 5),
    "cartpole": (cartpole, 5),
    "random-10": (partial(random_system, 10, scaled=False), 10),
    "random-30": (partial(random_system, 30, scaled=False), 10),
    "random-10-scaled": (partial(random_system, 10, scaled=True), 10),
    "random-30-scaled": (partial(random_system, 30, scaled=True), 10),
    "speed": (speed, 2),
    "shift": (shift, 3),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    record_each_seed("causal_discovery", TASKS, peers=("scikit-learn",))
