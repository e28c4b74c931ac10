"""Questions about one episode. The worker keeps the last episode's session open for the next question."""

import io
import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from whyrl.explanations.answers import Preferences
from whyrl.explanations.api import explain
from whyrl.explanations.explainer import require_step
from whyrl.explanations.render import text
from whyrl.explanations.render.saliency import heat_map_of, overlay_heat_map
from whyrl.explanations.session import ExplainSession
from whyrl.explanations.single_agent.explainer import SingleAgentExplainer
from whyrl.explanations.single_agent.what_if import WhatIf
from whyrl.runs.policy_fingerprint import policy_fingerprint
from whyrl.runs.trained_agent import load, saved_policy_of
from whyrl.studio.work.films import make_film
from whyrl.studio.work.records import (
    MAX_FRAMES,
    Answer,
    Episode,
    EpisodeSpec,
    Film,
    PolicyFile,
    Slider,
    WhatIfAnswer,
)
from whyrl.studio.worker import progress
from whyrl.viz.scene import Scene

_MAX_SLIDERS = 60
_SLIDER_MARGIN = 0.5  # of the range that the policy visits, on each side
_open: dict[EpisodeSpec, ExplainSession] = {}


def open_session(spec: EpisodeSpec, html: Path | None = None) -> ExplainSession:
    """Return a new session on an episode, as `whyrl explain` would begin it."""
    return ExplainSession(
        spec.policy.path,
        env_args=json.loads(spec.env_args),
        settings={"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {},
        seed=spec.seed,
        moves=spec.moves,
        moments=spec.moves is None,
        html=html,
        progress=progress(),
    )


def episode(spec: EpisodeSpec) -> Episode:
    """Play an episode, and return how much the action matters at each step."""
    explainer = _session(spec).explainer
    print(f"Weighing the actions at each of its {explainer.episode_length:,} steps", file=progress())
    importance = explainer.importance()
    return Episode(
        explainer.episode_length,
        list(filter(None, [explainer.page_note, *importance.notes])),
        (importance.by_step / (importance.by_step.max() or 1)).tolist(),
        [each.step for each in importance.top_steps()],
    )


def film(spec: EpisodeSpec, first_step: int) -> Film:
    """Return the frames and the variables of an episode, from one step on."""
    explainer = _session(spec).explainer
    steps, (frames, fps) = range(explainer.episode_length)[first_step:][:MAX_FRAMES], explainer.frames()
    return make_film(
        islice(frames, steps.start, steps.stop), fps, list(map(explainer.outline, steps)), first_step
    )


def answer(spec: EpisodeSpec, step: int, why_not: str) -> Answer:
    """Explain one step, and compare its action with `why_not` if that is given."""
    session = _session(spec)
    report = session.explain(
        session.question.model_copy(update={"step": step, "why_not": why_not or None, "moments": False})
    )
    comparison, picture = report.answer.comparison, None
    if (heat_map := heat_map_of(report.answer)) is not None:
        frame, png = next(islice(session.explainer.frames()[0], step, None)), io.BytesIO()
        Image.fromarray(overlay_heat_map(frame, heat_map)).save(png, "png")
        picture = png.getvalue()
    return _answer(
        report.sentences, report.figures(), comparison.verdict.value if comparison else None
    )._replace(alternatives=session.explainer.alternatives(step), heat_map=picture)


def answer_from_log(policy: PolicyFile, log: str, row: int | None, why_not: str) -> Answer:
    """Explain what a policy does at one row of its log."""
    result = explain(policy.path, data=log, row=row, why_not=why_not or None, progress=progress())
    sentences = result.data["sentences"]
    return _answer(sentences | {text.DECISION: [" ".join(sentences[text.DECISION])]}, {}, result.verdict)


def what_if(spec: EpisodeSpec, step: int, values: tuple[tuple[int, float], ...]) -> WhatIfAnswer | None:
    """Return the action at a step if some variables had other values, or None if that cannot be asked."""
    explainer = _session(spec).explainer
    if not (isinstance(explainer, SingleAgentExplainer) and explainer.context.actor.can_query):
        return None
    context, given = explainer.context, dict(values)
    question = WhatIf(context, require_step(step, explainer.episode_length))
    state, sliders = question.state.astype(float), []
    for column in question.columns[:_MAX_SLIDERS].tolist():
        variable, (low, high) = (
            context.vocabulary.variables[column],
            question.range_of(column, _SLIDER_MARGIN),
        )
        is_whole, value = variable.kind != "real", float(np.clip(given.get(column, state[column]), low, high))
        state[column] = round(value) if is_whole else value
        shown = context.vocabulary.describe(column, state[column])
        sliders.append(
            Slider(column, variable.name, state[column], low, high, is_whole, shown, column in given)
        )
    action = question.actions(state[None])[0]
    names = {
        index: name
        for index, name in enumerate(context.actions.choice_names())
        if context.trace.legal[step, index]
    }
    preferences = Preferences.from_outputs(question.outputs(state), names)
    return WhatIfAnswer(
        sliders,
        context.actions.name(action),
        not context.is_chosen(step, action),
        preferences.q_values or preferences.probabilities or {},
        "Q-value" if preferences.q_values else "Probability",
        bool(given) and context.novelty.novelty(state) is not None,
    )


def fingerprint(policy: PolicyFile) -> str:
    """Return the digest that an audit of this policy would show."""
    return policy_fingerprint(saved_policy_of(load(policy.path)))


def _session(spec: EpisodeSpec) -> ExplainSession:
    if spec not in _open:
        while _open:
            _open.popitem()[1].close()
        _open[spec] = open_session(spec)
    return _open[spec]


def _answer(sentences: text.Sections, scenes: Mapping[str, Scene], verdict: str | None) -> Answer:
    *warnings, headline = sentences[text.DECISION]
    sections = {heading: each for heading, each in sentences.items() if each and heading != text.DECISION}
    return Answer(headline, " ".join(warnings), sections, dict(scenes), verdict)
