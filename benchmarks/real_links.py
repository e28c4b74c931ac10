"""The links of a causal chain: from an answer, and from the environment's own equations."""

from types import SimpleNamespace

import numpy as np
from real_gaps import SIMULATORS, advance, state_after

from whyrl.causal.world_model.ensemble import Prediction
from whyrl.envs.aimtest import AimTest
from whyrl.explanations.answers import Chain
from whyrl.explanations.single_agent.chain import ChainTracer
from whyrl.explanations.single_agent.explainer import SingleAgentExplainer
from whyrl.explanations.world_model.effects import ModelEffects

HORIZON, THRESHOLD = 5, 0.1

Links = set[tuple[str, int, str]]
"""A parent, its step and its child. Links into a reward follow its declared rule, and so are not counted."""


def links_of(chain: Chain) -> Links:
    """Return the links of a causal chain that lead from the action, or from what it changed, into a state."""
    pairs = ((chain.nodes[link.parent], chain.nodes[link.child]) for link in chain.links)
    return {
        (parent.variable, parent.step, child.variable)
        for parent, child in pairs
        if child.kind == "state" and (parent.step or parent.kind == "action")
    }


def true_links(env: str, explainer: SingleAgentExplainer, step: int, alternative: np.ndarray) -> Links:
    """Return the links that the same interventions find with the environment's own step function."""
    episode, variables = explainer.episode, explainer.source.variables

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

    inputs, outputs, _ = episode.transitions
    model = SimpleNamespace(
        target_std=(outputs - inputs[:, : outputs.shape[1]]).std(0),
        target_mean=np.zeros(outputs.shape[1]),
        present_edges=None,
        has_attention=False,
    )
    effects = ModelEffects(model, variables, is_stochastic=env == "aimtest")
    effects.predict = real_step
    tracer = ChainTracer(effects, variables)
    transitions = episode.transitions.select(slice(step, step + HORIZON))
    trace = tracer.trace(transitions, alternative.astype(float), threshold=THRESHOLD)
    return links_of(trace.to_chain(variables))


def _aimtest_step(inputs: np.ndarray) -> np.ndarray:
    env = AimTest()
    env.reset(seed=0)  # the same noise for every row
    env.state = inputs[:-1].copy()
    return env.step(int(inputs[-1]))[0]
