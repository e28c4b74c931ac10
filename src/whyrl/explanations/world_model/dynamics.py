"""Short futures from a forecaster, with its values for all that comes later."""

import numpy as np
import torch

from whyrl.envs.vector.frame_stack import push_frame
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.forecaster.history import LONGEST_COUNT, Recollection
from whyrl.explanations.world_model.forecaster.model import MEMBERS, Forecaster
from whyrl.explanations.world_model.rollouts import (
    Futures,
    blank_futures,
    first_fates,
    meet_danger,
    time_limit,
)

# Steps after which the values take over. Early, they blur a near ending; late, the futures have drifted.
_HANDOVERS = (1, 2, 4, 8, 16, 32)


@torch.no_grad()
def forecast(
    subject: ExplainContext,
    knowledge: FittedModel,
    episode: Episode,
    at: np.ndarray,
    first: np.ndarray,
    *,
    horizon: int,
    draws: int,
) -> Futures:
    """As `imagine`."""
    forecaster, variables, states = knowledge.forecaster, subject.variables, len(subject.schema.state)
    assert forecaster is not None
    shape, rng = (MEMBERS, len(at), draws), np.random.default_rng(episode.seed)
    steps = max(horizon, _HANDOVERS[-1] + 1)
    futures = blank_futures(subject, shape, horizon=horizon, steps=steps, traced=True)
    bounds = variables.effective_bounds(
        np.vstack((knowledge.model.state_sample, episode.steps.inputs[:, :states]))
    )
    member, branch, draw = np.indices(shape).reshape(3, -1)
    obs, legal = episode.rows.obs[at][branch], episode.rows.legal[at][branch]
    state, action, going = variables.obs_to_state(obs), first[branch], np.ones(len(obs), bool)
    past = _recollected(forecaster, episode, at).rows(branch)
    fate = first_fates(rng, MEMBERS, len(forecaster.endings), draws)[member, :, draw]
    earned, handed_over = np.zeros((len(obs), len(variables.reward_terms))), []
    limit = time_limit(subject, knowledge, episode)
    for time in range(steps):
        inputs = variables.make_inputs(state, action)
        elapsed = forecaster.limit - (limit - at[branch] - time)  # It was fitted with as many steps left.
        features = forecaster.features(inputs, past, elapsed).unflatten(0, (MEMBERS, -1))
        if time in _HANDOVERS:
            later = forecaster.worth(features).flatten(0, 1).numpy() * going[:, None]
            handed_over.append(earned + subject.gamma**time * later)
        normal = rng.standard_normal((MEMBERS, draws, len(forecaster.quantities)))[member, draw]
        uniform = rng.random((MEMBERS, draws, 1 + len(forecaster.choices)))[member, draw]
        outputs = forecaster.draw(features, inputs, normal, uniform)
        outputs[:, :states] = variables.with_valid_mask(outputs[:, :states].clip(*bounds), state)
        danger = forecaster.danger_logits(features).sigmoid().flatten(0, 1).numpy()
        outputs[:, forecaster.endings], fate = meet_danger(fate, danger)

        live = member[going], branch[going], draw[going]
        inputs, outputs = inputs[going], outputs[going]
        earned[going] += futures.note(subject, time, live, inputs, outputs, horizon=horizon)
        for whole, part in zip(past, forecaster.recollect(past.rows(going), inputs, outputs), strict=True):
            whole[going] = part
        state[going] = outputs[:, :states]
        going[going] = ~futures.terminated[live] & (at[live[1]] + time + 1 < limit)
        if not going.any():
            break
        obs = push_frame(obs, variables.state_to_obs(state))
        legal = knowledge.masks.legal(state) if knowledge.masks else variables.legal_actions(state)
        action[going] = subject.policy.act(subject.view(obs[going], legal[going]))
    handed_over += [earned] * (len(_HANDOVERS) - len(handed_over))
    valued = np.reshape(handed_over, (len(_HANDOVERS), *futures.within.shape))
    return futures._replace(beyond=valued.mean(0) - futures.within, valued=valued)


def _recollected(forecaster: Forecaster, episode: Episode, at: np.ndarray) -> Recollection:
    """Before each of these steps."""
    pasts, start = [forecaster.blank(1)], max(0, int(at.min()) - LONGEST_COUNT - 1)
    for step in range(start, at.max()):
        pasts.append(forecaster.recollect(pasts[-1], *episode.steps.select(slice(step, step + 1))[:2]))
    return Recollection(*map(np.concatenate, zip(*pasts, strict=True))).rows(at - start)
