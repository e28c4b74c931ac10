"""Fits a world model for one policy: collects data, discovers the causal graph, trains and validates."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from whyrl.causal.discovery.discoverer import Discoverer, check_enough_steps
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.threads import fitting_threads
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.action_masks import ActionMaskModel
from whyrl.causal.world_model.diagnostics import (
    OutputError,
    has_heavy_tailed_errors,
    has_learned,
    held_out_errors,
    noise_scales,
)
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer
from whyrl.core.errors import InputError, notice
from whyrl.core.records import Experience
from whyrl.core.seeding import derive_seed
from whyrl.explanations.horizons import MAX_STEPS
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.collection import CollectedData, collect_data
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.forecaster.model import Forecaster
from whyrl.explanations.world_model.forecaster.training import train_forecaster
from whyrl.viz.progress import ProgressDisplay

_HELD_OUT_FRACTION, _VALIDATION_STEPS = 0.1, 2000
_UPDATES_BY_ROUND = (1000, 2000, 4000)
# Training stops early if a round gains less than this many nats per output, or if all errors are below this
# fraction of a constant predictor's.
_MIN_GAIN, _NEGLIGIBLE_ERROR = 0.03, 0.002
_HIDDEN_FOR_INTEGERS = (48, 48, 48)  # Integers are step functions of their inputs, which needs more depth.
_FORECASTER_DATA_FACTOR, _MAX_FORECASTER_VALUES = 16, 8_000_000
_MAX_KNOWN_INPUTS = 10_000
_MASK_UPDATES, _MASK_BATCH_SIZE = 1000, 256
# New data contradicts a model if an error exceeds this multiple of the earlier one, and this fraction of a
# constant predictor's. The error rate of a categorical output gets some tolerance on top.
_ERROR_FACTOR, _BASELINE_FRACTION, _CATEGORICAL_TOLERANCE = 3, 0.3, 0.02


class PretrainedModel(NamedTuple):
    """The world model that a run learned in training, and its held-out error on each output, if recorded."""

    model: WorldModel
    errors: dict[str, float] | None


def fit_model(
    context: ModelContext,
    episode: Episode,
    display: ProgressDisplay,
    pretrained: PretrainedModel | None = None,
) -> tuple[FittedModel, EdgeEvidence, CollectedData]:
    """Fit a world model for the policy, and return it, the evidence for its graph and the steps collected.

    A `pretrained` model is only evaluated on new steps. If they contradict it, a new model is fitted.
    """
    settings, schema = context.settings, context.schema
    rng = np.random.default_rng(derive_seed(settings.model_seed, "explaining"))
    logged = None
    if settings.data:
        from whyrl.causal.logs.environment import read_log_for_schema  # pandas is slow to import

        logged = read_log_for_schema(schema, Path(settings.data), settings)
    if not pretrained:
        check_enough_steps(len(logged.inputs) if logged else settings.steps, schema, settings)
    display.print("Checking the run's world model, once" if pretrained else "Fitting a world model, once")
    num_steps = _VALIDATION_STEPS if pretrained or logged else settings.steps
    collected = collect_data(
        context, num_steps, display, episode_steps=episode_steps_needed(context, episode)
    )
    if pretrained and _is_contradicted(pretrained.model, pretrained.errors, collected.transitions):
        return fit_model(context, episode, display)
    stochastic = context.real.is_stochastic

    with fitting_threads(schema, settings.threads):
        if pretrained:
            model, train, held_out = pretrained.model, collected.transitions, collected.transitions
            evidence = EdgeEvidence.empty(model.edges.shape).with_verdict(model.edges, None)
            evidence = evidence.with_verdict(model.present_edges, True)
        else:
            train, held_out = (logged or collected.transitions).split(_HELD_OUT_FRACTION)
            if not len(held_out.inputs):
                raise InputError(f"{len(train.inputs)} steps leave none to validate the model on. Use more.")
            display.print("      discovering the causal graph")
            evidence = _discover_graph(context, train, rng, is_stochastic=stochastic)
            model = _train_world_model(context, train, held_out, evidence, rng, display)
        mask_model = _train_mask_model(context, model, collected.experience, rng)
        errors, learned = held_out_errors(model, held_out), has_learned(model, held_out)
        if logged and _is_contradicted(model, _error_values(errors), collected.transitions):
            notice(
                f"The environment does not behave as {settings.data} does, so the model has not learned it."
            )
            learned = False
        forecaster = None
        if learned and (extra_steps := _forecaster_steps(context, model, held_out, is_stochastic=stochastic)):
            display.print(
                f"      collecting {extra_steps:,} more steps for a forecaster (forecast_steps=0 skips it)"
            )
            time_limit = collected.observed_time_limit or context.time_limit
            forecaster = Forecaster(context, model.terminal_flags, rng, time_limit=time_limit)
            train_forecaster(forecaster, context, extra_steps, rng, display)
    fitted = FittedModel(
        model=model,
        mask_model=mask_model,
        forecaster=forecaster,
        held_out_errors=errors,
        noise_scales=noise_scales(model, held_out).tolist(),
        has_learned=learned,
        is_stochastic=stochastic,
        observed_time_limit=collected.observed_time_limit,
        episode_steps_covered=collected.episode_steps_covered,
        known_inputs=_known_inputs(train, rng),
    )
    return fitted, evidence, collected


def episode_steps_needed(context: ModelContext, episode: Episode) -> int:
    """Return how far into an episode the collected data must reach to explain this one.

    It is 0 when fitting to a log, and when the return is an endless sum, which gets no verdict anyway.
    """
    is_endless = not episode.has_ended and context.discount_cutoff_steps(1) > MAX_STEPS
    return 0 if context.settings.data or is_endless else episode.length


def predicts_new_steps(context: ModelContext, fitted: FittedModel, display: ProgressDisplay) -> bool:
    """Collect new steps, and return whether the model predicts them about as well as its held-out ones."""
    collected = collect_data(context, _VALIDATION_STEPS, display, episode_steps=fitted.episode_steps_covered)
    return not _is_contradicted(fitted.model, _error_values(fitted.held_out_errors), collected.transitions)


def _known_inputs(train: Transitions, rng: np.random.Generator) -> np.ndarray:
    """Return a sample of the training inputs, each followed by its block."""
    rows = np.sort(rng.permutation(len(train.block))[:_MAX_KNOWN_INPUTS])
    return np.column_stack((train.inputs[rows], train.block[rows]))


def _error_values(errors: Mapping[str, OutputError]) -> dict[str, float]:
    return {name: row["error"] for name, row in errors.items()}


def _is_contradicted(model: WorldModel, earlier_errors: dict[str, float] | None, steps: Transitions) -> bool:
    """Return whether some output is predicted far worse than earlier, or else than by a constant."""
    errors = held_out_errors(model, steps)
    for variable in model.schema.outputs:
        error, baseline = errors[variable.name]["error"], errors[variable.name]["baseline"]
        earlier = earlier_errors[variable.name] if earlier_errors else baseline / 2
        tolerance = _CATEGORICAL_TOLERANCE if variable.num_classes else 1e-6
        if error > max(_ERROR_FACTOR * earlier, _BASELINE_FRACTION * baseline) + tolerance:
            return True
    return False


def _forecaster_steps(
    context: ModelContext, model: WorldModel, held_out: Transitions, *, is_stochastic: bool
) -> int:
    """Return how many steps to collect for a forecaster, or 0 for none.

    By default there is none where steps are expensive: for a policy that searches, or when fitting to a log.
    """
    settings = context.settings
    if settings.forecast_steps is not None:
        return settings.forecast_steps
    if settings.data or context.actor.searches:
        return 0
    if not (is_stochastic and has_heavy_tailed_errors(model, held_out)):
        return 0
    return min(_FORECASTER_DATA_FACTOR * settings.steps, _MAX_FORECASTER_VALUES // len(context.schema.inputs))


def _discover_graph(
    context: ModelContext, data: Transitions, rng: np.random.Generator, *, is_stochastic: bool
) -> EdgeEvidence:
    """Return the evidence for each edge of the causal graph.

    An integer often has a limit that rarely binds. An independence test misses that edge, but an explanation
    must not. So in a deterministic environment, where a network can be exact, integers keep all their inputs.
    """
    discoverer = Discoverer(context.schema, context.settings)
    evidence = discoverer.discover(data, rng)
    if is_stochastic:
        return evidence
    is_integer = np.array([variable.kind == "integer" for variable in context.schema.outputs])
    rejected = discoverer.prior_evidence().possible & ~evidence.possible
    return evidence.with_verdict(is_integer[:, None] & rejected, None)


def _train_world_model(
    context: ModelContext,
    train: Transitions,
    held_out: Transitions,
    evidence: EdgeEvidence,
    rng: np.random.Generator,
    display: ProgressDisplay,
) -> WorldModel:
    """Train for `model_updates` steps, or if that is unset in rounds with early stopping."""
    settings = context.settings
    has_integers = any(variable.kind == "integer" for variable in context.schema.outputs)
    if has_integers and settings.model_hidden is None and settings.world_model != "mlp":
        settings = settings.model_copy(update={"model_hidden": _HIDDEN_FOR_INTEGERS})
    model = WorldModel(context.schema, settings, rng)
    model.set_graph_and_scales(train, evidence, context.variables.terminal_flags(train))
    trainer, previous_log_likelihood = WorldModelTrainer(model), -np.inf
    rounds = _UPDATES_BY_ROUND if settings.model_updates is None else (settings.model_updates,)
    for number, updates in enumerate(rounds, 1):
        trainer.fit(train, rng, updates=updates, report=partial(display.advance, f"fitting, round {number}"))
        errors = held_out_errors(model, held_out).values()
        log_likelihood = float(np.mean([row["log_likelihood"] for row in errors]))
        is_exact = all(row["error"] <= _NEGLIGIBLE_ERROR * row["baseline"] for row in errors)
        if is_exact or log_likelihood < previous_log_likelihood + _MIN_GAIN:
            break
        previous_log_likelihood = log_likelihood
    return model


def _train_mask_model(
    context: ModelContext, model: WorldModel, experience: Experience, rng: np.random.Generator
) -> ActionMaskModel | None:
    """Return a model of the action mask, or None if the observation already shows which actions are legal."""
    states = context.variables.obs_to_state(experience.obs)
    if np.array_equal(context.variables.legal_actions(states), experience.legal):
        return None
    mask_model = ActionMaskModel(model, context.actions.layout, rng)
    for _ in range(_MASK_UPDATES):
        batch = rng.integers(len(states), size=_MASK_BATCH_SIZE)
        mask_model.update(states[batch], experience.legal[batch])
    return mask_model
