"""Fits the ensembles that judge a policy. They share no rows, weights or graph with a learner's."""

import numpy as np

from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import MAX_VARIABLES, Schema, Transitions
from whyrl.causal.world_model.ensemble import WorldModel, fit_world_model

_MAX_OUTPUTS_FOR_GRAPH, _MAX_DISCOVERY_ROWS = 16, 20_000


def fit_dynamics(
    schema: Schema,
    data: Transitions,
    blocks: np.ndarray,
    rng: np.random.Generator,
    *,
    size: int,
    updates: int,
) -> WorldModel:
    """Return an ensemble whose members each learn from a bootstrap sample of the `blocks` [rows].

    An output that sees only its parents extrapolates far better, so a graph is found unless that is too slow.
    """
    if len(schema.outputs) <= _MAX_OUTPUTS_FOR_GRAPH and len(schema.inputs) <= MAX_VARIABLES:
        settings = CausalSettings(ensemble_size=size)
    else:
        settings = CausalSettings(
            world_model="mlp", ensemble_size=size, model_hidden=(128, 128), model_learning_rate=5e-3
        )
    weights = rng.exponential(size=(size, blocks.max() + 1))[:, blocks]  # the Bayesian bootstrap
    resamples = np.array([rng.choice(len(each), len(each), p=each / each.sum()) for each in weights])
    return _discover_and_fit(schema, settings, data, rng, updates, resamples)


def fit_classifier(
    schema: Schema, data: Transitions, rng: np.random.Generator, *, updates: int
) -> WorldModel:
    """Return one MLP that predicts the outcomes from the inputs."""
    settings = CausalSettings(
        world_model="mlp", ensemble_size=1, model_hidden=(64, 64), model_learning_rate=5e-3
    )
    return _discover_and_fit(schema, settings, data, rng, updates, None)


def _discover_and_fit(
    schema: Schema,
    settings: CausalSettings,
    data: Transitions,
    rng: np.random.Generator,
    updates: int,
    resamples: np.ndarray | None,
) -> WorldModel:
    is_terminal, sample = np.array(schema.output_names) == "terminated", data.subsample(_MAX_DISCOVERY_ROWS)
    evidence = Discoverer(schema, settings).discover_in_log(
        sample, sample.outputs[:, is_terminal].sum(1) == 0, rng
    )
    return fit_world_model(
        schema,
        settings,
        data,
        evidence,
        rng,
        updates=updates,
        terminal_flags=is_terminal,
        resamples=resamples,
    )
