"""A world model, and all else that was learned of the environment in order to explain a policy in it."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.causal.appraisal import has_learned, held_out_errors
from whyrl.causal.discovery import Discoverer
from whyrl.causal.graph import Evidence
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model import WorldModel, fitted_model
from whyrl.core.errors import InputError
from whyrl.core.records import Experience, View
from whyrl.core.seeding import derive_seed
from whyrl.envs.batching import open_batch
from whyrl.explanations.decisions.episode import has_chance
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
_MASK_UPDATES, _MASK_BATCH = 1000, 256


@dataclass(frozen=True)
class Knowledge:
    model: WorldModel
    masks: MaskModel | None
    errors: dict[str, dict[str, float]]  # on steps that the model never saw
    has_learned: bool
    has_chance: bool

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
            display.advance("finding what causes what", 1)
            evidence = Discoverer(schema, settings).discover(learned, rng)
            model = fitted_model(
                schema,
                settings,
                learned,
                evidence,
                rng,
                updates=settings.model_updates,
                progress=lambda share: display.advance("fitting", share),
            )
        masks = None if rows.legal.all() else _fitted_masks(subject, model, rows, rng)
    errors = held_out_errors(model, held_out)
    return Knowledge(model, masks, errors, has_learned(model, held_out), has_chance(subject)), evidence


def _collect(subject: Subject, steps: int, display: Display) -> tuple[Experience, Transitions]:
    venue, parts, each = subject.venue, [], -(-steps // len(_RANDOM_SHARES))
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
        for share in _RANDOM_SHARES:
            seed = derive_seed(subject.settings.model_seed, f"straying {share}")
            parts.append(
                explore(env, subject.interface, steps=each, seed=seed, player=act, random_share=share)
            )
    rows = Experience(*map(np.concatenate, zip(*parts, strict=True)))
    subject.variables.require_true_rules(rows)
    return rows, subject.variables.transitions_of(rows, copies=copies)


def _fitted_masks(
    subject: Subject, model: WorldModel, rows: Experience, rng: np.random.Generator
) -> MaskModel:
    masks, state = MaskModel(model, subject.actions, rng), subject.variables.state_of(rows.obs)
    for _ in range(_MASK_UPDATES):
        batch = rng.integers(len(state), size=_MASK_BATCH)
        masks.update(state[batch], rows.legal[batch])
    return masks
