"""A world model, and all else that was learned of the environment in order to explain a policy in it."""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.causal.appraisal import has_learned, has_sharp_errors, held_out_errors, noise_scales
from whyrl.causal.discovery import Discoverer
from whyrl.causal.graph import Evidence
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model import Fitter, WorldModel
from whyrl.core.errors import InputError
from whyrl.core.records import Experience, View
from whyrl.core.seeding import derive_seed
from whyrl.envs.batching import open_batch
from whyrl.explanations.decisions.episode import has_chance
from whyrl.explanations.decisions.forecaster import Forecaster
from whyrl.explanations.decisions.forecaster_fitting import fitted_forecaster
from whyrl.explanations.decisions.subject import Subject
from whyrl.explanations.gathering import logged_as, require_enough
from whyrl.explanations.threads import learning
from whyrl.rollout.exploring import explore
from whyrl.rollout.imagination import MaskModel
from whyrl.training.display import Display

_HELD_OUT, _STEPS_TO_JUDGE_ON = 0.1, 2000
_COPIES, _LEAST_STEPS_OF_A_COPY = 16, 1000
# An alternative is one stray action and then the policy again, so most steps should be near its course.
_RANDOM_SHARES = (0.03, 0.1, 0.25, None)
_ENOUGH_ENDINGS = 300
_ROUNDS = (1000, 2000, 4000)  # updates
_WORTH_A_ROUND, _EXACT = 0.03, 0.002  # nats for each output; a share of a blind guess's error
_HIDDEN_FOR_COUNTS = (48, 48, 48)  # They rise in steps, which takes a deeper network.
_TIMES_MORE_TO_FORECAST, _MOST_VALUES_TO_FORECAST = 16, 8_000_000
_MASK_UPDATES, _MASK_BATCH = 1000, 256


@dataclass(frozen=True)
class Knowledge:
    model: WorldModel
    masks: MaskModel | None
    errors: dict[str, dict[str, float]]  # on steps that the model never saw
    noise: list[float]  # scales what the model predicts
    has_learned: bool
    has_chance: bool
    forecaster: Forecaster | None  # It answers a why-not in the model's place.

    def as_data(self) -> dict[str, Any]:
        facts = {"has_learned": self.has_learned, "has_chance": self.has_chance}
        return {"model_steps": self.model.steps, "held_out": self.errors} | facts


def learn(subject: Subject, display: Display, own: WorldModel | None = None) -> tuple[Knowledge, Evidence]:
    """A run's `own` model is only judged, on new steps."""
    settings, schema = subject.settings, subject.schema
    rng = np.random.default_rng(derive_seed(settings.model_seed, "explaining"))
    data = logged_as(schema, Path(settings.data)) if settings.data else None
    if not own:
        require_enough(len(data.block) if data else settings.steps, schema, settings)
    display.say("Checking the run's world model, once" if own else "Fitting a world model, once")
    rows, collected = _collect(subject, _STEPS_TO_JUDGE_ON if own or data else settings.steps, display)
    is_chancy = has_chance(subject)
    with learning(schema, settings.threads):
        if own:
            model, held_out = own, collected
            evidence = (
                Evidence.none(own.edges.shape).overruled(own.edges, None).overruled(own.sure_edges, True)
            )
        else:
            learned, held_out = (data or collected).split(_HELD_OUT)
            if not len(held_out.block):
                raise InputError(f"{len(learned.block)} steps leave none to judge the model on. Take more.")
            display.say("      finding what causes what")
            evidence = _evidence(subject, learned, rng, has_chance=is_chancy)
            model = _fitted(subject, learned, held_out, evidence, rng, display)
        masks = None if rows.legal.all() else _fitted_masks(subject, model, rows, rng)
        is_sound, forecaster = has_learned(model, held_out), None
        if is_sound and (steps := _forecast_steps(subject, model, held_out, has_chance=is_chancy)):
            display.say(f"      taking {steps:,} more steps to forecast from (forecast_steps=0 does without)")
            forecaster = fitted_forecaster(subject, model.final, steps, rng, display)
    errors, noise = held_out_errors(model, held_out), noise_scales(model, held_out).tolist()
    return Knowledge(model, masks, errors, noise, is_sound, is_chancy, forecaster), evidence


def _forecast_steps(subject: Subject, model: WorldModel, held_out: Transitions, *, has_chance: bool) -> int:
    """Unless asked for, none where steps are dear: whoever gives a log would spare the environment."""
    settings = subject.settings
    if settings.forecast_steps is not None:
        return settings.forecast_steps
    if not has_chance or settings.data or subject.searches or not has_sharp_errors(model, held_out):
        return 0
    most = _MOST_VALUES_TO_FORECAST // len(subject.schema.inputs)
    return min(_TIMES_MORE_TO_FORECAST * settings.steps, most)


def _collect(subject: Subject, steps: int, display: Display) -> tuple[Experience, Transitions]:
    venue, parts, each = subject.venue, list[Experience](), -(-steps // len(_RANDOM_SHARES))
    # Each copy needs the steps to see an episode out.
    copies = min(_COPIES, max(1, each // min(subject.limit, _LEAST_STEPS_OF_A_COPY)))
    env = open_batch(
        subject.recipe, subject.interface, venue.settings, copies=copies, useful_workers=venue.useful_workers
    )

    def act(view: View) -> np.ndarray:
        display.advance("collecting steps", min(next(taken) / steps, 1))
        return subject.policy.act(view)

    taken = itertools.count(0, copies)
    with contextlib.closing(env):
        for share in (*_RANDOM_SHARES, 1.0):
            # A good policy hardly ever fails, even when it strays. Random actions show what ends an episode.
            endings = sum(int(part.terminated.sum()) for part in parts)
            if share == 1 and (endings >= _ENOUGH_ENDINGS or not subject.variables.ending.is_learned):
                break
            seed = derive_seed(subject.settings.model_seed, f"straying {share}")
            parts.append(
                explore(env, subject.interface, steps=each, seed=seed, player=act, random_share=share)
            )
    rows = Experience(*map(np.concatenate, zip(*parts, strict=True)))
    subject.variables.require_true_rules(rows)
    return rows, subject.variables.transitions_of(rows, copies=copies)


def _evidence(subject: Subject, data: Transitions, rng: np.random.Generator, *, has_chance: bool) -> Evidence:
    """A count is often held by a limit that seldom binds, which a test misses and an explanation must not.

    So without chance, where a network can be exact about whole numbers, it is shown every input.
    """
    discoverer = Discoverer(subject.schema, subject.settings)
    found = discoverer.discover(data, rng)
    is_count = np.array([variable.kind == "integer" for variable in subject.schema.outputs])
    doubted = is_count[:, None] & discoverer.without_data().possible & ~found.possible
    return found if has_chance else found.overruled(doubted, None)


def _fitted(
    subject: Subject,
    learned: Transitions,
    held_out: Transitions,
    evidence: Evidence,
    rng: np.random.Generator,
    display: Display,
) -> WorldModel:
    """Unless told how long, it fits in ever longer rounds, until it is all but exact or stops gaining."""
    settings = subject.settings
    has_counts = any(variable.kind == "integer" for variable in subject.schema.outputs)
    if has_counts and settings.model_hidden is None and settings.world_model != "mlp":
        settings = settings.model_copy(update={"model_hidden": _HIDDEN_FOR_COUNTS})
    model = WorldModel(subject.schema, settings, rng)
    model.adapt(learned, evidence, subject.variables.final_flags(learned))
    fitter, before = Fitter(model), -np.inf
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
    subject: Subject, model: WorldModel, rows: Experience, rng: np.random.Generator
) -> MaskModel:
    masks, state = MaskModel(model, subject.actions, rng), subject.variables.state_of(rows.obs)
    for _ in range(_MASK_UPDATES):
        batch = rng.integers(len(state), size=_MASK_BATCH)
        masks.update(state[batch], rows.legal[batch])
    return masks
