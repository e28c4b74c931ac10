"""A world model, and all else that was learned of the environment in order to explain a policy in it."""

import contextlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.analysis.discovery.datasets import check_enough_steps, read_log_for_schema
from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.threads import fitting_threads
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.diagnostics import (
    has_heavy_tailed_errors,
    has_learned,
    held_out_errors,
    noise_scales,
)
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer
from whyrl.core.errors import InputError, notice
from whyrl.core.records import Experience
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.horizons import MAX_STEPS
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.simulator.paired_rollouts import has_chance
from whyrl.explanations.world_model.fitting.collection import Rollouts, collect
from whyrl.explanations.world_model.forecaster.model import Forecaster
from whyrl.explanations.world_model.forecaster.training import fitted_forecaster
from whyrl.rollout.imagined_env import ActionMaskModel
from whyrl.viz.progress import ProgressDisplay

_HELD_OUT, _STEPS_TO_JUDGE_ON = 0.1, 2000
_ROUNDS = (1000, 2000, 4000)  # updates
_WORTH_A_ROUND, _EXACT = 0.03, 0.002  # nats for each output; a share of a blind guess's error
_HIDDEN_FOR_COUNTS = (48, 48, 48)  # They rise in steps, which takes a deeper network.
_TIMES_MORE_TO_FORECAST, _MOST_VALUES_TO_FORECAST = 16, 8_000_000
_MASK_UPDATES, _MASK_BATCH = 1000, 256
_TIMES_THE_USUAL_ERROR, _SOME_OF_THE_BASELINE, _SOME_CHOICES = 3, 0.3, 0.02

Errors = dict[str, dict[str, float]]


@dataclass(frozen=True)
class FittedModel:
    model: WorldModel
    masks: ActionMaskModel | None
    errors: Errors  # on steps that the model never saw
    noise: list[float]  # scales what the model predicts
    has_learned: bool
    is_stochastic: bool
    forecaster: Forecaster | None  # It answers a why-not in the model's place.
    time_limit: int | None  # where the environment was seen to truncate an episode by itself
    episode_steps: int  # how far into an episode its real steps reach

    def as_data(self) -> dict[str, Any]:
        facts = {"has_learned": self.has_learned, "has_chance": self.is_stochastic}
        return {"model_steps": self.model.steps, "held_out": self.errors} | facts


class Lent(NamedTuple):
    """A run's own model, and its errors on the held-out steps of that run if they were recorded."""

    model: WorldModel
    errors: Errors | None


def learn(
    subject: ExplainContext, episode: Episode, display: ProgressDisplay, own: Lent | None = None
) -> tuple[FittedModel, EdgeEvidence, Rollouts]:
    """Return a world model with its graph and real steps: a run's `own` if they bear it out, or a new one."""
    settings, schema = subject.settings, subject.schema
    rng = np.random.default_rng(derive_seed(settings.model_seed, "explaining"))
    data = read_log_for_schema(schema, Path(settings.data)) if settings.data else None
    if not own:
        check_enough_steps(len(data.block) if data else settings.steps, schema, settings)
    display.print("Checking the run's world model, once" if own else "Fitting a world model, once")
    steps = _STEPS_TO_JUDGE_ON if own or data else settings.steps
    real = collect(subject, steps, display, episode_steps=episode_steps_needed(subject, episode))
    if own and is_contradicted(own.model, own.errors, real.transitions):
        return learn(subject, episode, display)
    with contextlib.closing(CheckedEnv(subject.env_factory)) as env:
        is_chancy = has_chance(
            env, subject.env_spaces, episode.seed, subject.actions.decode(episode.rows.action)
        )
    with fitting_threads(schema, settings.threads):
        if own:
            model, held_out = own.model, real.transitions
            evidence = EdgeEvidence.empty(model.edges.shape).with_verdict(model.edges, None)
            evidence = evidence.with_verdict(model.present_edges, True)
        else:
            learned, held_out = (data or real.transitions).split(_HELD_OUT)
            if not len(held_out.block):
                raise InputError(f"{len(learned.block)} steps leave none to judge the model on. Take more.")
            display.print("      finding what causes what")
            evidence = _evidence(subject, learned, rng, has_chance=is_chancy)
            model = _fitted(subject, learned, held_out, evidence, rng, display)
        shown = subject.variables.legal_actions(subject.variables.obs_to_state(real.rows.obs))
        masks = (
            None if np.array_equal(shown, real.rows.legal) else _fitted_masks(subject, model, real.rows, rng)
        )
        errors, forecaster = held_out_errors(model, held_out), None
        is_sound = has_learned(model, held_out)
        if data and is_contradicted(model, errors, real.transitions):
            notice(
                f"The environment does not behave as {settings.data} does, so the model has not learned it."
            )
            is_sound = False
        if is_sound and (steps := _forecast_steps(subject, model, held_out, has_chance=is_chancy)):
            display.print(
                f"      taking {steps:,} more steps to forecast from (forecast_steps=0 does without)"
            )
            blank = Forecaster(
                subject, model.terminal_flags, rng, time_limit=real.time_limit or subject.limit
            )
            forecaster = fitted_forecaster(blank, subject, steps, rng, display)
    noise = noise_scales(model, held_out).tolist()
    facts = errors, noise, is_sound, is_chancy, forecaster, real.time_limit, real.episode_steps
    return FittedModel(model, masks, *facts), evidence, real


def episode_steps_needed(subject: ExplainContext, episode: Episode) -> int:
    """Return how far into an episode the real steps must reach: 0 for a log, or if no return has an end."""
    has_no_end = not episode.has_ended and subject.look_ahead(1) > MAX_STEPS
    return 0 if subject.settings.data or has_no_end else len(episode.views)


def predicts_new_steps(subject: ExplainContext, knowledge: FittedModel, display: ProgressDisplay) -> bool:
    """Return whether new real steps bear out a kept model."""
    real = collect(subject, _STEPS_TO_JUDGE_ON, display, episode_steps=knowledge.episode_steps)
    return not is_contradicted(knowledge.model, knowledge.errors, real.transitions)


def is_contradicted(model: WorldModel, usual: Errors | None, steps: Transitions) -> bool:
    """Return whether some output is predicted far worse than `usual`, or else than by a blind guess."""
    for variable, now in zip(model.schema.outputs, held_out_errors(model, steps).values(), strict=True):
        before = usual[variable.name]["error"] if usual else now["baseline"] / 2
        allowed = max(_TIMES_THE_USUAL_ERROR * before, _SOME_OF_THE_BASELINE * now["baseline"])
        if now["error"] > allowed + (_SOME_CHOICES if variable.num_classes else 1e-6):
            return True
    return False


def _forecast_steps(
    subject: ExplainContext, model: WorldModel, held_out: Transitions, *, has_chance: bool
) -> int:
    """Unless asked for, none where steps are dear: whoever gives a log would spare the environment."""
    settings = subject.settings
    if settings.forecast_steps is not None:
        return settings.forecast_steps
    if not has_chance or settings.data or subject.searches or not has_heavy_tailed_errors(model, held_out):
        return 0
    most = _MOST_VALUES_TO_FORECAST // len(subject.schema.inputs)
    return min(_TIMES_MORE_TO_FORECAST * settings.steps, most)


def _evidence(
    subject: ExplainContext, data: Transitions, rng: np.random.Generator, *, has_chance: bool
) -> EdgeEvidence:
    """A count is often held by a limit that seldom binds, which a test misses and an explanation must not.

    So without chance, where a network can be exact about whole numbers, it is shown every input.
    """
    discoverer = Discoverer(subject.schema, subject.settings)
    found = discoverer.discover(data, rng)
    is_count = np.array([variable.kind == "integer" for variable in subject.schema.outputs])
    doubted = is_count[:, None] & discoverer.prior_evidence().possible & ~found.possible
    return found if has_chance else found.with_verdict(doubted, None)


def _fitted(
    subject: ExplainContext,
    learned: Transitions,
    held_out: Transitions,
    evidence: EdgeEvidence,
    rng: np.random.Generator,
    display: ProgressDisplay,
) -> WorldModel:
    """Unless told how long, it fits in ever longer rounds, until it is all but exact or stops gaining."""
    settings = subject.settings
    has_counts = any(variable.kind == "integer" for variable in subject.schema.outputs)
    if has_counts and settings.model_hidden is None and settings.world_model != "mlp":
        settings = settings.model_copy(update={"model_hidden": _HIDDEN_FOR_COUNTS})
    model = WorldModel(subject.schema, settings, rng)
    model.set_graph_and_scales(learned, evidence, subject.variables.terminal_flags(learned))
    fitter, before = WorldModelTrainer(model), -np.inf
    for number, updates in enumerate(
        _ROUNDS if settings.model_updates is None else [settings.model_updates], 1
    ):
        fitter.fit(learned, rng, updates=updates, report=partial(display.advance, f"fitting, round {number}"))
        errors = held_out_errors(model, held_out).values()
        likelihood = float(np.mean([row["log_likelihood"] for row in errors]))
        if likelihood < before + _WORTH_A_ROUND or all(
            row["error"] <= _EXACT * row["baseline"] for row in errors
        ):
            break
        before = likelihood
    return model


def _fitted_masks(
    subject: ExplainContext, model: WorldModel, rows: Experience, rng: np.random.Generator
) -> ActionMaskModel:
    masks, state = ActionMaskModel(model, subject.actions, rng), subject.variables.obs_to_state(rows.obs)
    for _ in range(_MASK_UPDATES):
        batch = rng.integers(len(state), size=_MASK_BATCH)
        masks.update(state[batch], rows.legal[batch])
    return masks
