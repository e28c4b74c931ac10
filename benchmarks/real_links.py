"""The links of a causal chain: from an answer, from the real environment, and from attention alone."""

import numpy as np
from real_gaps import SIMULATORS, advance, state_after

from whyrl.causal.world_model.ensemble import Prediction
from whyrl.envs.aimtest import AimTest
from whyrl.explanations.answers import Chain
from whyrl.explanations.single_agent.chain import ChainTracer
from whyrl.explanations.single_agent.explainer import WorldModelExplainer

HORIZON, THRESHOLD = 5, 0.1

Links = set[tuple[str, int, str]]
"""A parent, its step and its child. Links into a reward follow its declared rule, and so are not counted."""


def links_of(chain: Chain) -> Links:
    """Return the links of a causal chain that lead into a state variable."""
    pairs = ((chain.nodes[link.parent], chain.nodes[link.child]) for link in chain.links)
    return {
        (parent.variable, parent.step, child.variable) for parent, child in pairs if child.kind == "state"
    }


def true_links(env: str, explainer: WorldModelExplainer, step: int, alternative: int) -> Links:
    """Return the links that the same interventions find with the real step in place of the model."""
    episode, variables = explainer.episode, explainer.context.variables

    def real_step(offset: int, inputs: np.ndarray) -> Prediction:
        if env == "aimtest":
            next_states = np.array([_aimtest_step(row) for row in inputs])
        else:
            actions = episode.experience.action[: step + offset, 0].tolist()
            state = state_after(env, episode.seed, actions).repeat(len(inputs), 0)
            state[:, : inputs.shape[1] - 1] = inputs[:, :-1]
            advance(env, state, inputs[:, -1:].astype(np.int64))
            next_states = SIMULATORS[env].observe(state).astype(float)
        return Prediction(next_states[None], 0 * next_states[None], np.zeros((1, len(inputs), 0, 2)))

    fitted = explainer.fitted
    tracer = ChainTracer(fitted.model, variables, is_stochastic=fitted.is_stochastic, predict=real_step)
    transitions = episode.transitions.select(slice(step, step + HORIZON))
    trace = tracer.trace(transitions, np.array([alternative], float), threshold=THRESHOLD)
    return links_of(trace.to_chain(variables))


def _aimtest_step(inputs: np.ndarray) -> np.ndarray:
    env = AimTest()
    env.reset(seed=0)  # the same noise for every row
    env.state = inputs[:-1].copy()
    return env.step(int(inputs[-1]))[0]


def attended_links(explainer: WorldModelExplainer, step: int) -> Links:
    """Return the paper's chain: forward over the large attention weights, then back from the rewards."""
    model, variables = explainer.fitted.model, explainer.context.variables
    names, states = variables.schema.input_names, len(variables.schema.state)
    salient = model.attention(explainer.episode.transitions.inputs[step : step + HORIZON]) >= THRESHOLD
    salient[0] &= model.edges[:, states:].any(1, keepdims=True)
    for offset in range(1, len(salient)):
        salient[offset] &= np.append(salient[offset - 1].any(1), False)
    sources = [
        column % len(names)
        for rule in (*variables.reward_terms, variables.termination_rule)
        for column in rule.columns.values()
    ]
    needed, links = np.zeros(states, bool), set()
    for offset in reversed(range(len(salient))):
        needed[sources if variables.reward_terms else slice(None)] = True
        edges = salient[offset] & needed[:, None]
        links |= {(names[parent], offset, names[child]) for child, parent in np.argwhere(edges).tolist()}
        needed = edges[:, :states].any(0)
    return links
