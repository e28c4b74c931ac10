"""A chain's links as the environment itself gives them, and as attention weights alone would."""

from typing import Any

import numpy as np
from real_gaps import SIMULATORS, advance, state_after

from whyrl.causal.world_model.ensemble import Prediction
from whyrl.envs.aimtest import AimTest
from whyrl.explanations.world_model.chain import ChainTracer
from whyrl.explanations.world_model.explainer import WorldModelExplainer

HORIZON, THRESHOLD = 5, 0.1

Links = set[tuple[str, int, str]]
"""A parent, its step and its child. Links into a reward follow its declared rule, and so are not counted."""


def links_of(answer: dict[str, Any]) -> Links:
    """Return the links between state variables in an answer's causal chain."""
    pairs = ((answer["chain"][link["from"]], answer["chain"][link["to"]]) for link in answer["links"])
    return {
        (one["variable"], one["step"], other["variable"]) for one, other in pairs if other["kind"] == "state"
    }


def true_links(env: str, explainer: WorldModelExplainer, step: int, other: int) -> Links:
    """Return the links that the same interventions find with the real step in place of the model."""
    episode, subject = explainer.episode, explainer.context

    def really(later: int, inputs: np.ndarray) -> Prediction:
        if env == "aimtest":
            reached = np.array([_aimtest_step(row) for row in inputs])
        else:
            actions = episode.rows.action[: step + later, 0].tolist()
            state = state_after(env, episode.seed, actions).repeat(len(inputs), 0)
            state[:, : inputs.shape[1] - 1] = inputs[:, :-1]
            advance(env, state, inputs[:, -1:].astype(np.int64))
            reached = SIMULATORS[env].observe(state).astype(float)
        return Prediction(reached[None], 0 * reached[None], np.zeros((1, len(inputs), 0, 2)))

    knowledge, names = explainer.fitted, subject.schema.input_names
    tracer = ChainTracer(
        knowledge.model, subject.variables, is_stochastic=knowledge.is_stochastic, predict=really
    )
    chain = tracer.trace(
        episode.steps.select(slice(step, step + HORIZON)), np.array([other], float), threshold=THRESHOLD
    )
    return {
        (names[one.column], one.step, names[two.column])
        for one, two, *_ in chain.links
        if two.kind == "state"
    }


def _aimtest_step(inputs: np.ndarray) -> np.ndarray:
    env = AimTest()
    env.reset(seed=0)  # the same noise for all
    env.state = inputs[:-1].copy()
    return env.step(int(inputs[-1]))[0]


def attended_links(explainer: WorldModelExplainer, step: int) -> Links:
    """Return the paper's chain: forward over the large attention weights, then back from the rewards."""
    model, variables = explainer.fitted.model, explainer.context.variables
    names, states = variables.schema.input_names, len(variables.schema.state)
    salient = model.attention(explainer.episode.steps.inputs[step : step + HORIZON]) >= THRESHOLD
    salient[0] &= model.edges[:, states:].any(1, keepdims=True)
    for later in range(1, len(salient)):
        salient[later] &= np.append(salient[later - 1].any(1), False)
    sources = [
        place % len(names)
        for term in (*variables.reward_terms, variables.termination_rule)
        for place in term.places.values()
    ]
    needed, found = np.zeros(states, bool), set()
    for later in reversed(range(len(salient))):
        needed[sources if variables.reward_terms else slice(None)] = True
        edges = salient[later] & needed[:, None]
        found |= {(names[parent], later, names[child]) for child, parent in np.argwhere(edges).tolist()}
        needed = edges[:, :states].any(0)
    return found
