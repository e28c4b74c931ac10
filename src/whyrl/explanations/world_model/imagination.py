"""Imagined rollouts: take one action in a state of the real episode, then follow the policy in the model."""

import math
from collections.abc import Sequence

import numpy as np

from whyrl.envs.vector.frame_stack import push_frame
from whyrl.explanations.horizons import max_rollout_steps
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.single_agent.rollouts import RECORDED_SAMPLES, Rollouts
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.dynamics import (
    FORECASTER_STEPS,
    Dynamics,
    ForecasterDynamics,
    RolloutIndex,
    WorldModelDynamics,
)
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel

_DROP_INTERVAL = 8  # steps between removals of finished rollouts from the batch


def episode_time_limit(context: ModelContext, fitted: FittedModel, episode: Episode) -> float:
    """Return the step at which the episode is truncated, declared or not. It is infinite if there is none."""
    if episode.has_ended and not episode.experience.terminated[-1]:
        return episode.length
    limits = (context.time_limit, fitted.observed_time_limit)
    return min((limit for limit in limits if limit and limit >= episode.length), default=math.inf)


def imagined_steps(context: ModelContext, episode: Episode, horizon: int) -> int:
    """Return how many steps an imagined rollout may take."""
    length = episode.length if episode.has_ended else None
    return max_rollout_steps(context.discount_cutoff_steps(horizon), context.time_limit, length)


def imagine_pairs(
    context: ModelContext, fitted: FittedModel, episode: Episode, questions: Sequence[tuple[int, np.ndarray]]
) -> Rollouts:
    """Return two branches for each step and alternative: the action that was taken, and that alternative."""
    horizon = context.real.question.horizon
    return imagine_rollouts(
        context,
        fitted,
        episode,
        np.repeat([step for step, _ in questions], 2),
        np.vstack([row for step, other in questions for row in (episode.experience.action[step], other)]),
        horizon=horizon,
        max_steps=imagined_steps(context, episode, horizon),
        # A forecaster has fewer members, and far shorter rollouts.
        num_samples=context.settings.draws * (2 if fitted.forecaster else 1),
    )


def imagine_rollouts(
    context: ModelContext,
    fitted: FittedModel,
    episode: Episode,
    start_steps: np.ndarray,
    first_actions: np.ndarray,
    *,
    horizon: int,
    max_steps: int,
    num_samples: int,
    record_inputs: bool = True,
) -> Rollouts:
    """Return rollouts in which branch b takes `first_actions[b]` at step `start_steps[b]` of the episode.

    The result of a branch does not depend on which other branches are in the batch. A forecaster, if one was
    fitted, takes the place of the world model. It ignores `max_steps`, since it bootstraps after a few steps.
    """
    model, variables, num_states = fitted.model, context.variables, len(context.schema.state)
    rng, time_limit = np.random.default_rng(episode.seed), episode_time_limit(context, fitted, episode)
    dynamics: Dynamics
    if fitted.forecaster:
        dynamics = ForecasterDynamics(
            fitted.forecaster,
            context,
            episode,
            start_steps,
            rng,
            num_samples=num_samples,
            time_limit=time_limit,
        )
        max_steps = max(horizon, FORECASTER_STEPS)
    else:
        dynamics = WorldModelDynamics(fitted, rng, num_samples=num_samples)
        max_steps = int(min(max_steps, time_limit - start_steps.min()))
    shape = dynamics.ensemble_size, len(start_steps), num_samples
    rollouts = Rollouts.zeros(
        variables, shape, horizon=horizon, max_steps=max_steps, record_inputs=record_inputs
    )
    bounds = variables.effective_bounds(
        np.vstack((model.state_sample, episode.transitions.inputs[:, :num_states]))
    )

    # Each row of the arrays below is one rollout.
    index = RolloutIndex(*np.indices(shape).reshape(3, -1))
    obs, action = episode.experience.obs[start_steps][index.branch], first_actions[index.branch]
    state, is_running = variables.obs_to_state(obs), np.ones(len(obs), bool)
    thresholds = _stratified_uniform(rng, (dynamics.ensemble_size, model.terminal_flags.sum(), num_samples))
    thresholds = thresholds[index.member, :, index.sample]
    for time in range(max_steps):
        inputs = variables.make_inputs(state, action)
        outputs, termination_probabilities = dynamics.sample(time, inputs, index, is_running)
        outputs[:, :num_states] = variables.with_valid_mask(outputs[:, :num_states].clip(*bounds), state)
        outputs[:, model.terminal_flags], thresholds = _sample_terminations(
            thresholds, termination_probabilities
        )

        running, inputs, outputs = index.select(is_running), inputs[is_running], outputs[is_running]
        rewards = context.gamma**time * variables.term_rewards(inputs, outputs)
        terminated = variables.terminated(inputs, outputs)
        _record_step(rollouts, running, time, inputs, rewards, terminated, horizon=horizon)
        dynamics.observe(is_running, inputs, outputs, rewards)
        state[is_running] = outputs[:, :num_states]
        is_running[is_running] = ~rollouts.terminated[running] & (
            start_steps[running.branch] + time + 1 < time_limit
        )
        if not is_running.any():
            break

        if dynamics.can_drop_rows and time % _DROP_INTERVAL == 0:
            rows = _rows_to_keep(is_running, dynamics.ensemble_size)
            index, obs, state, action = index.select(rows), obs[rows], state[rows], action[rows]
            is_running, thresholds = is_running[rows], thresholds[rows]
        obs = push_frame(obs, variables.state_to_obs(state))
        legal = fitted.mask_model.legal(state) if fitted.mask_model else variables.legal_actions(state)
        elapsed = start_steps[index.branch[is_running]] + time + 1
        action[is_running] = context.policy.act(
            context.actor.view(obs[is_running], legal[is_running], elapsed)
        )
    return dynamics.finish(rollouts)


def _stratified_uniform(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    """Return uniform samples that are evenly spaced along the last axis, in random order."""
    *leading, count = shape
    return rng.permuted((np.arange(count) + rng.random((*leading, 1))) / count, axis=2)


def _sample_terminations(thresholds: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which terminal flags are set at this step, and the thresholds for the next.

    This is inverse transform sampling of the termination time, from one uniform threshold per rollout. Two
    branches that run the same risk at different steps then have the same outcome.
    """
    return thresholds < probabilities, (thresholds - probabilities).clip(0) / (1 - probabilities).clip(1e-9)


def _record_step(
    rollouts: Rollouts,
    running: RolloutIndex,
    time: int,
    inputs: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    *,
    horizon: int,
) -> None:
    num_members, num_branches, num_samples = rollouts.lengths.shape
    returns = rollouts.within_horizon if time < horizon else rollouts.beyond_horizon
    returns[running] += rewards
    total_rewards = np.bincount(running.branch, rewards.sum(1), num_branches)
    rollouts.mean_rewards[time] = total_rewards / (num_members * num_samples)
    rollouts.lengths[running], rollouts.terminated[running] = time + 1, terminated
    if time < len(rollouts.inputs):
        is_recorded = running.sample < RECORDED_SAMPLES
        rollouts.inputs[time][running.select(is_recorded)] = inputs[is_recorded]


def _rows_to_keep(is_running: np.ndarray, ensemble_size: int) -> np.ndarray:
    """Return the running rows, padded with finished ones so that each member has equally many."""
    by_member = is_running.reshape(ensemble_size, -1)
    running_first = np.argsort(~by_member, axis=1, kind="stable")[:, : by_member.sum(1).max()]
    return (running_first + by_member.shape[1] * np.arange(ensemble_size)[:, None]).ravel()
