"""Fits the ensembles that judge a policy. They share no weights, graph or architecture with a learner's."""

import numpy as np

from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema, Transitions
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer

_MAX_OUTPUTS_FOR_NARROW_LAYERS = 8


def fit_ensemble(
    schema: Schema, data: Transitions, rng: np.random.Generator, *, size: int, updates: int
) -> WorldModel:
    """Return an ensemble of MLPs. With several members, each learns from a bootstrap sample of the blocks."""
    width = 64 if len(schema.outputs) <= _MAX_OUTPUTS_FOR_NARROW_LAYERS else 128
    settings = CausalSettings(
        world_model="mlp", ensemble_size=size, model_hidden=(width, width), model_learning_rate=5e-3
    )
    model = WorldModel(schema, settings, rng)
    is_terminal = np.array(schema.output_names) == "terminated"
    model.set_graph_and_scales(data, Discoverer(schema, settings).prior_evidence(), is_terminal)
    trainer, resamples = WorldModelTrainer(model), None
    if size > 1:  # the Bayesian bootstrap, which leaves no block out
        weights = rng.exponential(size=(size, data.block.max() + 1))[:, data.block]
        resamples = np.array([rng.choice(len(each), len(each), p=each / each.sum()) for each in weights])
    for step in range(updates):
        trainer.update(data, rng, step=step, total_steps=updates, resamples=resamples)
    return model
